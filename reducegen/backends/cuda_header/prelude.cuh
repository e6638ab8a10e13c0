// Storage for floats under 32 bits. Each converts to and from CUDA's own type, so no other header is needed.
template <class A, class B> struct is_same { static constexpr bool value = false; };
template <class A> struct is_same<A, A> { static constexpr bool value = true; };
template <class Bits, class Cudas> struct narrow_float {
  Bits bits;
  narrow_float() = default;
  template <class T, char (*)[is_same<T, Cudas>::value ? 1 : -1] = nullptr>
  REDUCEGEN_BOTH narrow_float(const T& value) { memcpy(&bits, &value, sizeof bits); }
  template <class T, char (*)[is_same<T, Cudas>::value ? 1 : -1] = nullptr>
  REDUCEGEN_BOTH operator T() const { T value; memcpy(static_cast<void*>(&value), &bits, sizeof bits); return value; }
};
using f16 = narrow_float<unsigned short, ::__half>;
using bf16 = narrow_float<unsigned short, ::__nv_bfloat16>;
using f8e4m3fn = narrow_float<unsigned char, ::__nv_fp8_e4m3>;
using f8e5m2 = narrow_float<unsigned char, ::__nv_fp8_e5m2>;

// Aggregates, so braces make them and `auto [a, b]` takes them apart.
template <class... Parts> struct tuple;
template <class T, int N> struct array {
  T at[N];
  REDUCEGEN_BOTH T& operator[](int index) { return at[index]; }
  REDUCEGEN_BOTH const T& operator[](int index) const { return at[index]; }
};

namespace detail {
using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
using reducegen_here::f16;
using reducegen_here::bf16;
using reducegen_here::f8e4m3fn;
using reducegen_here::f8e5m2;

template <class To, class From> REDUCEGEN_BOTH To bitcast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(static_cast<void*>(&result), &value, sizeof result);
  return result;
}

// Integers wrap, which in C++ only unsigned ones do.
template <class T> REDUCEGEN_BOTH T add(T a, T b) { return sizeof(T) > 4 ? T(u64(a) + u64(b)) : T(u32(a) + u32(b)); }
template <class T> REDUCEGEN_BOTH T sub(T a, T b) { return sizeof(T) > 4 ? T(u64(a) - u64(b)) : T(u32(a) - u32(b)); }
template <class T> REDUCEGEN_BOTH T mul(T a, T b) { return sizeof(T) > 4 ? T(u64(a) * u64(b)) : T(u32(a) * u32(b)); }
template <class T> REDUCEGEN_BOTH T shl(T a, T b) { return sizeof(T) > 4 ? T(u64(a) << b) : T(u32(a) << b); }
template <class T> REDUCEGEN_BOTH T neg(T a) { return sub(T(0), a); }
template <class T> REDUCEGEN_BOTH T abs(T a) { return a < 0 ? neg(a) : a; }
template <class T> REDUCEGEN_BOTH T min(T a, T b) { return b < a ? b : a; }
template <class T> REDUCEGEN_BOTH T max(T a, T b) { return a < b ? b : a; }
template <class T> REDUCEGEN_BOTH u64 zero_extended(T a) { return u64(a) & ~0ull >> (64 - 8 * sizeof(T)); }
template <class T> REDUCEGEN_BOTH T popcount(T a) {
#ifdef __CUDA_ARCH__
  return T(sizeof(T) > 4 ? __popcll(zero_extended(a)) : __popc(u32(zero_extended(a))));
#else
  return T(std::bitset<64>(zero_extended(a)).count());
#endif
}
template <class T> REDUCEGEN_BOTH T leading_zeros(T a) {
#ifdef __CUDA_ARCH__
  return T(sizeof(T) > 4 ? __clzll(i64(a)) : __clz(i32(zero_extended(a))) - 8 * i32(4 - sizeof(T)));
#else
  int count = 8 * sizeof(T);
  for (u64 rest = zero_extended(a); rest; rest >>= 1) count--;
  return T(count);
#endif
}

// Cuts towards zero and saturates, and NaN gives 0.
template <class To, class From> REDUCEGEN_BOTH To to_integer(From value, To lowest, To highest) {
  const From low = lowest ? From(lowest) : From(-1);  // not 0, which --ftz=true would confuse with subnormals
  return value != value ? To(0) : value <= low ? lowest : value >= From(highest) ? highest : To(value);
}

// One instruction each. A float's min and max put -0 below +0.
#define REDUCEGEN_UNARY(name, To, to, From, from, text) \
  REDUCEGEN_DEVICE To name(From a) { To r; asm(text " %0, %1;" : "=" to(r) : from(a)); return r; }
#define REDUCEGEN_BINARY(name, T, kind, text) \
  REDUCEGEN_DEVICE T name(T a, T b) { T r; asm(text " %0, %1, %2;" : "=" kind(r) : kind(a), kind(b)); return r; }
#define REDUCEGEN_REDUX(name, T, kind, text) \
  REDUCEGEN_DEVICE T name(T a) { T r; asm volatile("redux.sync." text " %0, %1, 0xffffffff;" : "=" kind(r) : kind(a)); return r; }
#define REDUCEGEN_TEST(name, text) \
  REDUCEGEN_DEVICE bool name(f32 a, f32 b) { \
    u32 r; asm("{ .reg .pred p; " text " p, %1, %2; selp.u32 %0, 1, 0, p; }" : "=r"(r) : "f"(a), "f"(b)); return r; \
  }
// C++'s own f32 operations would flush subnormals under `--ftz=true`, which CuPy always passes.
REDUCEGEN_BINARY(fadd, f32, "f", "add.rn.f32")
REDUCEGEN_BINARY(fsub, f32, "f", "sub.rn.f32")
REDUCEGEN_BINARY(fmul, f32, "f", "mul.rn.f32")
REDUCEGEN_BINARY(fdiv, f32, "f", "div.rn.f32")
REDUCEGEN_UNARY(fsqrt, f32, "f", f32, "f", "sqrt.rn.f32")
REDUCEGEN_UNARY(fneg, f32, "f", f32, "f", "neg.f32")
REDUCEGEN_UNARY(fabs, f32, "f", f32, "f", "abs.f32")
REDUCEGEN_UNARY(ffloor, f32, "f", f32, "f", "cvt.rmi.f32.f32")
REDUCEGEN_UNARY(fceil, f32, "f", f32, "f", "cvt.rpi.f32.f32")
REDUCEGEN_UNARY(to_f32, f32, "f", f64, "d", "cvt.rn.f32.f64")
REDUCEGEN_UNARY(to_f64, f64, "d", f32, "f", "cvt.f64.f32")
REDUCEGEN_TEST(feq, "setp.eq.f32")
REDUCEGEN_TEST(fne, "setp.neu.f32")
REDUCEGEN_TEST(flt, "setp.lt.f32")
REDUCEGEN_TEST(fle, "setp.le.f32")
REDUCEGEN_DEVICE f32 ffma(f32 a, f32 b, f32 c) {
  f32 r; asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(r) : "f"(a), "f"(b), "f"(c)); return r;
}
REDUCEGEN_BINARY(nanmin, f32, "f", "min.f32")
REDUCEGEN_BINARY(nanmax, f32, "f", "max.f32")
REDUCEGEN_BINARY(nanmin, f64, "d", "min.f64")
REDUCEGEN_BINARY(nanmax, f64, "d", "max.f64")
#if __CUDA_ARCH__ >= 800
REDUCEGEN_BINARY(float_min, f32, "f", "min.NaN.f32")
REDUCEGEN_BINARY(float_max, f32, "f", "max.NaN.f32")
REDUCEGEN_UNARY(bf16_bits, u16, "h", f32, "f", "cvt.rn.bf16.f32")
#else
REDUCEGEN_DEVICE u16 bf16_bits(f32 a) {
  const u32 bits = bitcast<u32>(a);
  return u16(a != a ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}
#endif
REDUCEGEN_UNARY(f16_bits, u16, "h", f32, "f", "cvt.rn.f16.f32")
REDUCEGEN_UNARY(from_f16_bits, f32, "f", u16, "h", "cvt.f32.f16")
REDUCEGEN_UNARY(fast_exp2, f32, "f", f32, "f", "ex2.approx.ftz.f32")
REDUCEGEN_UNARY(fast_log2, f32, "f", f32, "f", "lg2.approx.ftz.f32")
REDUCEGEN_UNARY(fast_rcp, f32, "f", f32, "f", "rcp.approx.ftz.f32")
REDUCEGEN_UNARY(fast_rsqrt, f32, "f", f32, "f", "rsqrt.approx.ftz.f32")
REDUCEGEN_UNARY(fast_sin, f32, "f", f32, "f", "sin.approx.ftz.f32")
REDUCEGEN_UNARY(fast_cos, f32, "f", f32, "f", "cos.approx.ftz.f32")
REDUCEGEN_REDUX(redux_add, u32, "r", "add.u32")
REDUCEGEN_REDUX(redux_add, i32, "r", "add.s32")
REDUCEGEN_REDUX(redux_min, u32, "r", "min.u32")
REDUCEGEN_REDUX(redux_min, i32, "r", "min.s32")
REDUCEGEN_REDUX(redux_max, u32, "r", "max.u32")
REDUCEGEN_REDUX(redux_max, i32, "r", "max.s32")
REDUCEGEN_REDUX(redux_and, u32, "r", "and.b32")
REDUCEGEN_REDUX(redux_and, i32, "r", "and.b32")
REDUCEGEN_REDUX(redux_or, u32, "r", "or.b32")
REDUCEGEN_REDUX(redux_or, i32, "r", "or.b32")
REDUCEGEN_REDUX(redux_xor, u32, "r", "xor.b32")
REDUCEGEN_REDUX(redux_xor, i32, "r", "xor.b32")
REDUCEGEN_REDUX(redux_min, f32, "f", "min.NaN.f32")
REDUCEGEN_REDUX(redux_max, f32, "f", "max.NaN.f32")
REDUCEGEN_REDUX(redux_nanmin, f32, "f", "min.f32")
REDUCEGEN_REDUX(redux_nanmax, f32, "f", "max.f32")
#undef REDUCEGEN_UNARY
#undef REDUCEGEN_BINARY
#undef REDUCEGEN_REDUX
#undef REDUCEGEN_TEST

template <class T> REDUCEGEN_DEVICE T float_min(T a, T b) { return a != a || b != b ? a + b : nanmin(a, b); }
template <class T> REDUCEGEN_DEVICE T float_max(T a, T b) { return a != a || b != b ? a + b : nanmax(a, b); }
REDUCEGEN_DEVICE f16 to_f16(f32 a) { return bitcast<f16>(f16_bits(a)); }
REDUCEGEN_DEVICE bf16 to_bf16(f32 a) { return bitcast<bf16>(bf16_bits(a)); }
REDUCEGEN_DEVICE f32 to_f32(f16 a) { return from_f16_bits(a.bits); }
REDUCEGEN_DEVICE f32 to_f32(bf16 a) { return bitcast<f32>(u32(a.bits) << 16); }

REDUCEGEN_DEVICE i32 lane() { i32 r; asm("mov.u32 %0, %%laneid;" : "=r"(r)); return r; }
REDUCEGEN_DEVICE i32 rank() { return i32(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)); }

// Any type crosses lanes a word at a time.
template <class T, class Move> REDUCEGEN_DEVICE T by_words(T value, Move move) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof value);
  for (u32& word : words) word = move(word);
  memcpy(static_cast<void*>(&value), words, sizeof value);
  return value;
}
template <class T> REDUCEGEN_DEVICE T shuffle_index(T value, i32 source, i32 width, u32 members = ~0u) {
  return by_words(value, [=](u32 word) { return __shfl_sync(members, word, source, width); });
}
template <class T> REDUCEGEN_DEVICE T shuffle_xor(T value, i32 mask, i32 width, u32 members = ~0u) {
  return by_words(value, [=](u32 word) { return __shfl_xor_sync(members, word, mask, width); });
}
template <class T> REDUCEGEN_DEVICE T shuffle_up(T value, i32 delta, i32 width, u32 members = ~0u) {
  return by_words(value, [=](u32 word) { return __shfl_up_sync(members, word, u32(delta), width); });
}
template <class T> REDUCEGEN_DEVICE T shuffle_down(T value, i32 delta, i32 width, u32 members = ~0u) {
  return by_words(value, [=](u32 word) { return __shfl_down_sync(members, word, u32(delta), width); });
}

// Neighbours that move as one.
template <int BYTES> struct words { using type = u32; };
template <> struct words<2> { using type = u16; };
template <> struct words<8> { using type = uint2; };
template <> struct words<16> { using type = uint4; };
template <int N, class T> REDUCEGEN_DEVICE array<T, N> load(const T* first) {
  return bitcast<array<T, N>>(*reinterpret_cast<const typename words<N * sizeof(T)>::type*>(first));
}
template <int N, class T> REDUCEGEN_DEVICE void store(T* first, array<T, N> values) {
  using Words = typename words<N * sizeof(T)>::type;
  *reinterpret_cast<Words*>(first) = bitcast<Words>(values);
}

// The driver prints the message and its place, and the kernel stops.
REDUCEGEN_DEVICE void fail([[maybe_unused]] const char* message, [[maybe_unused]] const char* file,
                           [[maybe_unused]] unsigned line, [[maybe_unused]] const char* function) {
#ifdef __CUDA_ARCH__
  __assertfail(message, file, line, function, 1);
#endif
}

// With REDUCEGEN_DEBUG, a caller that breaks a function's conditions stops the kernel, and names the function.
#if defined(REDUCEGEN_DEBUG) && defined(__CUDA_ARCH__)
REDUCEGEN_DEVICE void expect(bool holds, const char* wanted, const char* function) {
  if (!holds) fail(wanted, __FILE__, __LINE__, function);
}
REDUCEGEN_DEVICE void expect_subgroup(const char* function) {
  const u32 arrived = __ballot_sync(~0u, true);
  const bool is_same_call = __all_sync(~0u, shuffle_index(function, 0, 32) == function);
  expect(arrived == ~0u && is_same_call, "all 32 threads of a warp make this call together", function);
}
REDUCEGEN_DEVICE void expect_shape(bool has_its_shape, const char* function) {
  expect(has_its_shape, "the block has the size that this call needs", function);
}
REDUCEGEN_DEVICE void expect_block(bool has_its_shape, const char* function) {
  expect_shape(has_its_shape, function);
  const u32 arrived = u32(__syncthreads_count(1));
  expect(arrived == blockDim.x * blockDim.y * blockDim.z, "all threads of the block make this call", function);
}
#else
REDUCEGEN_DEVICE void expect_subgroup(const char*) {}
REDUCEGEN_DEVICE void expect_shape(bool, const char*) {}
REDUCEGEN_DEVICE void expect_block(bool, const char*) {}
#endif
}  // namespace detail
