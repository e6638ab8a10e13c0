namespace detail {
// Each access is relaxed. A fence before it releases, and one after it acquires.
template <class T> REDUCEGEN_DEVICE T atomic_load(const T* at) { return *static_cast<const volatile T*>(at); }
template <class T> REDUCEGEN_DEVICE void atomic_store(T* at, T value) { *static_cast<volatile T*>(at) = value; }
template <class T> REDUCEGEN_DEVICE auto* as_bits(T* at) {
  if constexpr (sizeof(T) > 4) return reinterpret_cast<u64*>(at);
  else return reinterpret_cast<u32*>(at);
}

// The GPU's own add flushes subnormals in global memory, so a tiny addend goes by compare-and-swap.
REDUCEGEN_DEVICE f32 exact_atomic_add(f32* at, f32 value) {
  if (!(fabsf(value) < 0x1p-101f)) return atomicAdd(at, value);
  u32 old = atomic_load(as_bits(at));
  while (true) {
    const u32 found = atomicCAS(as_bits(at), old, bitcast<u32>(__fadd_rn(bitcast<f32>(old), value)));
    if (found == old) return bitcast<f32>(old);
    old = found;
  }
}
}  // namespace detail
