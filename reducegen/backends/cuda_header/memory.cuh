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
  if (!(::fabsf(value) < 0x1p-101f)) return atomicAdd(at, value);
  u32 old = atomic_load(as_bits(at));
  while (true) {
    const u32 found = atomicCAS(as_bits(at), old, bitcast<u32>(fadd(bitcast<f32>(old), value)));
    if (found == old) return bitcast<f32>(old);
    old = found;
  }
}

// Where the floor has no add of 16 bits, the word around the element is swapped.
template <class T, class Round> REDUCEGEN_DEVICE T add_in_word(T* at, T value, Round round) {
  const u32 shift = 8u * u32(reinterpret_cast<u64>(at) & 2u);
  u32* const word = reinterpret_cast<u32*>(at - shift / 16u);
  for (u32 old = atomic_load(word);;) {
    const T own = bitcast<T>(u16(old >> shift));
    const u32 sum = round(fadd(to_f32(own), to_f32(value)));
    const u32 found = atomicCAS(word, old, (old & ~(0xffffu << shift)) | sum << shift);
    if (found == old) return own;
    old = found;
  }
}
#define REDUCEGEN_ATOMIC_ADD(T) \
  u16 r; asm volatile("atom.add.noftz." #T " %0, [%1], %2;" : "=h"(r) : "l"(at), "h"(value.bits) : "memory"); return bitcast<T>(r)
REDUCEGEN_DEVICE f16 atomic_add_f16(f16* at, f16 value) {
#if __CUDA_ARCH__ >= 700
  REDUCEGEN_ATOMIC_ADD(f16);
#else
  return add_in_word(at, value, [](f32 sum) { return f16_bits(sum); });
#endif
}
REDUCEGEN_DEVICE bf16 atomic_add_bf16(bf16* at, bf16 value) {
#if __CUDA_ARCH__ >= 900
  REDUCEGEN_ATOMIC_ADD(bf16);
#else
  return add_in_word(at, value, [](f32 sum) { return bf16_bits(sum); });
#endif
}
#undef REDUCEGEN_ATOMIC_ADD
}  // namespace detail
