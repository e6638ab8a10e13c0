// The peers of collectives.py: the plain tree, CUB, cooperative groups, and hand-written sketches of the recipes.
// The sketches are for timing. They do not keep every rule on order, NaN and signed zeros, as the compiler must.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/cub.cuh>

#if CUB_VERSION < 300400
#error "WarpReduceBatched needs CUB 3.4: install the cuda-cccl wheel"
#endif
#include <cub/warp/warp_reduce_batched.cuh>

namespace cg = cooperative_groups;
using u32 = unsigned;
using u64 = unsigned long long;
#define DEV __device__ __forceinline__
constexpr u32 FULL = ~0u;

// Values: a scalar, a value with its index, or several independent floats.
struct Arg { float v; u32 i; };
template <int K> struct Vec { float x[K]; };
template <int K> struct Arrays { struct { const void* x; void* y; } part[K]; };

template <class T> DEV T& at(const void* array) { return ((T*)array)[threadIdx.x]; }
template <class T> DEV void load(T& v, Arrays<1> a) { v = at<T>(a.part[0].x); }
template <class T> DEV void store(T v, Arrays<1> a) { at<T>(a.part[0].y) = v; }
DEV void load(Arg& v, Arrays<2> a) { v = {at<float>(a.part[0].x), at<u32>(a.part[1].x)}; }
DEV void store(Arg v, Arrays<2> a) { at<float>(a.part[0].y) = v.v; at<u32>(a.part[1].y) = v.i; }
template <int K> DEV void load(Vec<K>& v, Arrays<K> a) { for (int k = 0; k < K; k++) v.x[k] = at<float>(a.part[k].x); }
template <int K> DEV void store(Vec<K> v, Arrays<K> a) { for (int k = 0; k < K; k++) at<float>(a.part[k].y) = v.x[k]; }

DEV u32 mix(u32 r, u32 s) { return r ^ s; }
DEV u64 mix(u64 r, u64 s) { return r ^ s; }
DEV float mix(float r, float s) { return fmaf(r, 0.015625f, s); }
DEV double mix(double r, double s) { return fma(r, 0.015625, s); }
DEV Arg mix(Arg r, Arg s) { return {mix(r.v, s.v), r.i ^ s.i}; }
template <int K> DEV Vec<K> mix(Vec<K> r, Vec<K> s) {
  for (int k = 0; k < K; k++) r.x[k] = mix(r.x[k], s.x[k]);
  return r;
}

DEV u32 lane() { return threadIdx.x & 31; }
template <class T> DEV T bfly(T v, int m) { return __shfl_xor_sync(FULL, v, m); }
DEV Arg bfly(Arg a, int m) { return {bfly(a.v, m), bfly(a.i, m)}; }

using Sum = cuda::std::plus<>;
using Max = cuda::maximum<>;
using Xor = cuda::std::bit_xor<>;
struct FMax {
  DEV float operator()(float a, float b) const { return fmaxf(a, b); }
  DEV double operator()(double a, double b) const { return fmax(a, b); }
};
struct ArgMax {
  DEV Arg operator()(Arg a, Arg b) const { return b.v > a.v || (b.v == a.v && b.i < a.i) ? b : a; }
};

// Each arm has `run(value, turn)`. The turn alternates between 0 and 1, for those that keep two scratch buffers.
#define ARM(Type) using T = Type; static DEV T run(T v, int turn = 0)

template <class V, class Op, int W = 32> struct Tree { ARM(V) {
  for (int m = W / 2; m; m /= 2) v = Op()(v, bfly(v, m));
  return v;
}};
template <int K> struct Trees { ARM(Vec<K>) {
  for (int k = 0; k < K; k++) v.x[k] = Tree<float, Sum>::run(v.x[k]);
  return v;
}};
template <class V, class Op, int W = 32> struct Cub { ARM(V) {  // only lane 0 gets the result
  __shared__ typename cub::WarpReduce<T, W>::TempStorage s[128 / W];
  return cub::WarpReduce<T, W>(s[threadIdx.x / W]).Reduce(v, Op());
}};
template <int K> struct CubBatched { ARM(Vec<K>) {  // only lane k gets sum k
  __shared__ typename cub::WarpReduceBatched<float, K>::TempStorage s[4];
  float own = cub::WarpReduceBatched<float, K>(s[threadIdx.x / 32]).Sum(v.x);
  for (int k = 0; k < K; k++) v.x[k] = own;
  return v;
}};
// Cooperative groups take their fast paths only with their own operators.
template <class T> DEV cg::plus<T> own(Sum) { return {}; }
template <class T> DEV cg::greater<T> own(Max) { return {}; }
template <class T> DEV cg::greater<T> own(FMax) { return {}; }
template <class T> DEV cg::bit_xor<T> own(Xor) { return {}; }
template <class T> DEV ArgMax own(ArgMax) { return {}; }
template <class V, class Op, int W = 32> struct Groups { ARM(V) {
  return cg::reduce(cg::tiled_partition<W>(cg::this_thread_block()), v, own<T>(Op()));
}};
template <class V, class Op, cub::BlockReduceAlgorithm Algorithm> struct CubBlock { ARM(V) {
  using Reduce = cub::BlockReduce<T, 256, Algorithm>;
  __shared__ typename Reduce::TempStorage s;
  __shared__ T all;
  T total = Reduce(s).Reduce(v, Op());
  if (threadIdx.x == 0) all = total;
  __syncthreads();
  return all;
}};

template <class V> struct TreeScan { ARM(V) {
  for (int d = 1; d < 32; d *= 2) { T lower = __shfl_up_sync(FULL, v, d); if (lane() >= d) v += lower; }
  return v;
}};
template <class V, bool Inclusive = true> struct CubScan { ARM(V) {
  __shared__ typename cub::WarpScan<T>::TempStorage s[4];
  cub::WarpScan<T> scan(s[threadIdx.x / 32]);
  if (Inclusive) scan.InclusiveSum(v, v); else scan.ExclusiveSum(v, v);
  return v;
}};
template <class V, bool Inclusive = true> struct GroupsScan { ARM(V) {
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  return Inclusive ? cg::inclusive_scan(warp, v) : cg::exclusive_scan(warp, v);
}};
// With two buffers in turn, so that it needs no barrier between calls.
template <class V, cub::BlockScanAlgorithm Algorithm> struct CubBlockScan { ARM(V) {
  using Scan = cub::BlockScan<T, 256, Algorithm>;
  __shared__ typename Scan::TempStorage s[2];
  Scan(s[turn]).InclusiveSum(v, v);
  return v;
}};

// The sketches.
DEV int flip(int b) { return b ^ ((b >> 31) & 0x7fffffff); }
DEV int key(float f) { return f != f ? 0x7fffffff : flip(__float_as_int(f)); }
struct Redux { ARM(u32) { return __reduce_add_sync(FULL, v); }};
template <int W> struct PerGroup { ARM(u32) {
  T r = 0;
  for (int g = 0; g < 32 / W; g++) { bool in = lane() / W == g; T s = __reduce_add_sync(FULL, in ? v : 0); r = in ? s : r; }
  return r;
}};
struct Add64 { ARM(u64) {
  u32 lo = v;
  u64 a = Redux::run(lo & 0xffff), b = Redux::run(lo >> 16), c = Redux::run(v >> 32);
  return a + (b << 16) + (c << 32);
}};
struct Max64 { ARM(u64) {
  u32 hi = v >> 32, h = __reduce_max_sync(FULL, hi);
  return u64(h) << 32 | __reduce_max_sync(FULL, hi == h ? u32(v) : 0u);
}};
struct Xor64 { ARM(u64) { return u64(__reduce_xor_sync(FULL, u32(v >> 32))) << 32 | __reduce_xor_sync(FULL, u32(v)); }};
struct MaxKey { ARM(float) { return __int_as_float(flip(__reduce_max_sync(FULL, key(v)))); }};
struct MaxKey64 { ARM(double) {
  u64 b = __double_as_longlong(v), top = 1ull << 63;
  u64 k = Max64::run(v != v ? ~0ull : b ^ (u64((long long)b >> 63) | top));
  return __longlong_as_double(k ^ (u64((long long)~k >> 63) | top));
}};
struct ArgKey { ARM(Arg) {
  int k = key(v.v), m = __reduce_max_sync(FULL, k);
  return {__int_as_float(flip(m)), __reduce_min_sync(FULL, k == m ? v.i : ~0u)};
}};
struct Radix4 { ARM(float) {
  for (int m = 16; m > 1; m /= 4) v = (v + bfly(v, m)) + (bfly(v, m / 2) + bfly(v, m + m / 2));
  return v + bfly(v, 1);
}};
DEV void dmma(double a, double b, double& x, double& y) {
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1},{%2},{%3},{%4,%4};"
               : "=d"(x), "=d"(y) : "d"(a), "d"(b), "d"(-0.0));
}
struct Mma { ARM(double) { double x, y; dmma(1, v, x, y); dmma(x + y, 1, x, y); return x; }};
template <int K> struct Transposed { ARM(Vec<K>) {
  int m = 16;
#pragma unroll
  for (int n = K / 2; n; n /= 2, m /= 2) {
    bool up = lane() & m;
#pragma unroll
    for (int k = 0; k < n; k++) v.x[k] = (up ? v.x[k + n] : v.x[k]) + bfly(up ? v.x[k] : v.x[k + n], m);
  }
  float s = v.x[0];
#pragma unroll
  for (; m; m /= 2) s += bfly(s, m);
  for (int k = 0; k < K; k++) v.x[k] = __shfl_sync(FULL, s, k * (32 / K));
  return v;
}};
template <class Warp, class Op, bool Again = false> struct Block { ARM(typename Warp::T) {
  __shared__ __align__(16) T s[2][8];
  T* p = s[turn];
  v = Warp::run(v);
  if (lane() == 0) p[threadIdx.x / 32] = v;
  __syncthreads();
  if (Again) return Warp::run(p[lane() & 7]);
  Op f;
  return f(f(f(p[0], p[1]), f(p[2], p[3])), f(f(p[4], p[5]), f(p[6], p[7])));
}};

// The same kernel as in chains.py.
template <class Arm, int K> DEV void chain(int rounds, Arrays<K> arrays) {
  typename Arm::T seed, v;
  load(seed, arrays);
  v = seed;
#pragma unroll 1
  for (int round = 0; round < rounds; round++)
#pragma unroll
    for (int step = 0; step < 4; step++) v = mix(Arm::run(v, step & 1), seed);
  store(Arm::run(v, 0), arrays);
}
