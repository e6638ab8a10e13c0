namespace block {
// Saves each block collective a barrier, by giving it two buffers that calls take in turn. All threads of the block
// make one, and pass it as the calls' last argument. They must not use it again once they have made another.
struct turns {
  int turn = 0;
  // Shuffled, or ptxas would save a register by working it out again at each call.
  const int subgroup = detail::shuffle_index(detail::rank() >> 5, 0, 32);
  REDUCEGEN_DEVICE turns() { __syncthreads(); }
  turns(const turns&) = delete;
};

// As the last argument, it saves that barrier too. It promises that the kernel has made no block call yet, or none
// since its last `__syncthreads()`.
struct synced {};
}  // namespace block

namespace detail {
template <int BYTES, bool IS_SIGNED> struct integer;
template <> struct integer<1, true> { using type = i8; };
template <> struct integer<1, false> { using type = u8; };
template <> struct integer<2, true> { using type = i16; };
template <> struct integer<2, false> { using type = u16; };
template <> struct integer<4, true> { using type = i32; };
template <> struct integer<4, false> { using type = u32; };
template <> struct integer<8, true> { using type = i64; };
template <> struct integer<8, false> { using type = u64; };
template <class T> struct exactly { using type = T; };

// The scalar type behind a caller's `long`, `char` or `__half`.
template <class T> REDUCEGEN_DEVICE auto canonical(T value) {
  if constexpr (is_same<T, ::__half>::value) return f16(value);
  else if constexpr (is_same<T, ::__nv_bfloat16>::value) return bf16(value);
  else if constexpr (is_same<T, f16>::value || is_same<T, bf16>::value || is_same<T, bool>::value) return value;
  else if constexpr (is_same<T, f32>::value || is_same<T, f64>::value) return value;
  else {
    static_assert(!__is_class(T), "a built-in operator takes a bool, an integer, or a float of 16 bits or more");
    return typename integer<sizeof(T), (f32(T(-1)) < 0)>::type(value);
  }
}

// Values under 32 bits are combined in 32, and rounded once.
template <class T> REDUCEGEN_DEVICE auto widened(T value) {
  if constexpr (is_same<T, f16>::value || is_same<T, bf16>::value) return to_f32(value);
  else if constexpr (sizeof(T) < 4 && !is_same<T, bool>::value) return typename integer<4, (f32(T(-1)) < 0)>::type(value);
  else return value;
}
template <class T, class Wide> REDUCEGEN_DEVICE T narrowed(Wide value) {
  using Own = decltype(canonical(T()));
  if constexpr (is_same<Own, f16>::value) return bitcast<T>(to_f16(value));
  else if constexpr (is_same<Own, bf16>::value) return bitcast<T>(to_bf16(value));
  else return T(value);
}

template <operation OPERATION, scalar OPERAND> struct described {
  static constexpr operation name = OPERATION;
  static constexpr scalar operand = OPERAND;
  static constexpr bool has_wide_index = false;
};
template <operation OPERATION, class T, class Index = void> struct builtin {
  static_assert(sizeof(T) == 0, "bitwise operators take no float, and add and mul no bool: count with int(flag)");
};
// Recipes for it are chosen as for a sum of the same size.
template <class T, class Combine> struct users : described<operation::user, (sizeof(T) > 4 ? scalar::f64 : scalar::f32)> {
  Combine function;
  T neutral;
  REDUCEGEN_DEVICE T combine(T left, T right) { return function(left, right); }
  REDUCEGEN_DEVICE T identity() const { return neutral; }
};

template <class T, class... Options> REDUCEGEN_BOTH constexpr bool one_of(T value, Options... options) {
  return ((value == options) || ...);
}

// A block collective's shared memory. With no turns there is one buffer.
struct no_turn {};
struct own_turn { int buffer, subgroup; };
template <class T, int SLOTS, int PART> REDUCEGEN_DEVICE T* scratch(no_turn) {
  __shared__ __align__(alignof(T) > 16 ? alignof(T) : 16) unsigned char bytes[SLOTS * sizeof(T)];
  return reinterpret_cast<T*>(bytes);
}
template <class T, int SLOTS, int PART> REDUCEGEN_DEVICE T* scratch(own_turn turn) {
  constexpr int room = (SLOTS * sizeof(T) + 15) / 16 * 16;
  __shared__ __align__(alignof(T) > 16 ? alignof(T) : 16) unsigned char bytes[2 * room];
  return reinterpret_cast<T*>(bytes + turn.buffer * room);
}
REDUCEGEN_DEVICE no_turn take_turn() { __syncthreads(); return {}; }  // the call before may still be reading
REDUCEGEN_DEVICE no_turn take_turn(block::synced) { return {}; }
REDUCEGEN_DEVICE own_turn take_turn(block::turns& turns) { return {turns.turn ^= 1, turns.subgroup}; }
REDUCEGEN_DEVICE int subgroup_id(no_turn) { return rank() >> 5; }
REDUCEGEN_DEVICE int subgroup_id(own_turn turn) { return turn.subgroup; }

// `first` is a multiple of N.
template <int N, class T> REDUCEGEN_DEVICE array<T, N> neighbours(const T* first) {
  constexpr int bytes = N * sizeof(T), alignment = (bytes & -bytes) < 16 ? bytes & -bytes : 16;
  using Words = typename words<alignment>::type;
  if constexpr (alignment < 8) return *reinterpret_cast<const array<T, N>*>(first);
  else {
    array<Words, bytes / alignment> loaded;
    for (int at = 0; at < bytes / alignment; at++) loaded[at] = reinterpret_cast<const Words*>(first)[at];
    return bitcast<array<T, N>>(loaded);
  }
}

// THREADS are the block's, or 32 where that is not known.
template <kind KIND, int LOG2_SIZE, int THREADS, class Monoid, class T>
REDUCEGEN_DEVICE T in_subgroup(Monoid monoid, T value, bool head = false);
template <kind KIND, int THREADS, class Monoid, class T, class Turn>
REDUCEGEN_DEVICE T in_block(Monoid monoid, T value, bool head, Turn turn);

template <int THREADS> REDUCEGEN_DEVICE void expect_threads(const char* call) {
  static_assert(THREADS % 32 == 0 && THREADS >= 32 && THREADS <= 1024,
                "the block must be 1 to 32 whole warps: for another size, write an export fn");
  expect_block(blockDim.x * blockDim.y * blockDim.z == THREADS, call);
}

template <int LOG2_SIZE> struct over_subgroup {
  static_assert(LOG2_SIZE >= 0 && LOG2_SIZE <= 5, "LOG2_SIZE is an exponent, 0 to 5: for more threads use block");
  template <kind KIND, class Monoid, class T> static REDUCEGEN_DEVICE T run(const char* call, Monoid monoid, T value, bool head) {
    expect_subgroup(call);
    return in_subgroup<KIND, LOG2_SIZE, 32>(monoid, value, head);
  }
};
template <int THREADS> struct over_block {
  template <kind KIND, class Monoid, class T, class... Turns>
  static REDUCEGEN_DEVICE T run(const char* call, Monoid monoid, T value, bool head, Turns&... turns) {
    expect_threads<THREADS>(call);
    if constexpr (THREADS == 32) return (void(turns), ..., in_subgroup<KIND, 5, 32>(monoid, value, head));
    else return in_block<KIND, THREADS>(monoid, value, head, take_turn(turns...));
  }
};

template <class Group, kind KIND, operation OPERATION, class T, class... Turns>
REDUCEGEN_DEVICE T by_operator(const char* call, T value, bool head, Turns&... turns) {
  const builtin<OPERATION, decltype(canonical(value))> monoid{};
  return narrowed<T>(Group::template run<KIND>(call, monoid, widened(canonical(value)), head, turns...));
}
template <class Group, kind KIND, operation OPERATION, class T, class I, class... Turns>
REDUCEGEN_DEVICE tuple<T, I> by_index(const char* call, T value, I index, Turns&... turns) {
  using Value = decltype(+widened(canonical(value)));
  using Index = decltype(+widened(canonical(index)));
  static_assert(Index(0.5) == 0, "an index is an integer");
  const tuple<Value, Index> own{Value(widened(canonical(value))), Index(index)};
  const auto best = Group::template run<KIND>(call, builtin<OPERATION, Value, Index>{}, own, false, turns...);
  return {narrowed<T>(best._0), I(best._1)};
}
template <class Group, kind KIND, class T, class Combine, class... Turns>
REDUCEGEN_DEVICE T by_combiner(const char* call, T value, bool head, Combine combine, T identity, Turns&... turns) {
  return Group::template run<KIND>(call, users<T, Combine>{{}, combine, identity}, value, head, turns...);
}
}  // namespace detail
