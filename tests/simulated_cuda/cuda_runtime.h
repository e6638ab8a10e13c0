// As much of CUDA as the headers use, on one CPU thread, written from CUDA's and PTX's documents.
//
// Each GPU thread is a fibre. Blocks run one after another, and a warp runs as far as it can before the next one
// starts, so a missing barrier gives a wrong result every time.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string_view>
#include <vector>

#define __device__
#define __host__
#define __global__
#define __forceinline__ inline
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
struct __align__(8) uint2 { unsigned x, y; };
struct __align__(16) uint4 { unsigned x, y, z, w; };
struct __half { unsigned short bits; };
struct __nv_bfloat16 { unsigned short bits; };
struct __nv_fp8_e4m3 { unsigned char bits; };
struct __nv_fp8_e5m2 { unsigned char bits; };
inline dim3 threadIdx, blockIdx, blockDim, gridDim;
__align__(16) inline unsigned char dynamic_shared[256 << 10];

enum cudaError_t { cudaSuccess = 0, cudaErrorInvalidValue = 1, cudaErrorInvalidConfiguration = 9, cudaErrorAssert = 710, cudaErrorLaunchFailure = 719 };
enum { cudaMemcpyDefault, cudaFuncAttributeMaxDynamicSharedMemorySize };
using cudaStream_t = void*;
struct cudaLaunchConfig_t { dim3 gridDim, blockDim; size_t dynamicSmemBytes; cudaStream_t stream; };

namespace simulated {
using u64 = unsigned long long;
enum State { NEW, READY, IN_WARP, AT_BARRIER, DONE };
struct Thread { State state; u64 offered; jmp_buf resume; };
inline Thread threads[1024];
inline char stacks[1024][64 << 10];
inline jmp_buf scheduler;
inline std::function<void()> kernel;
inline unsigned rank, arrived, at_barrier;
inline u64 offers[32];
inline cudaError_t error;

inline void wait(State state) {
  threads[rank].state = state;
  if (!_setjmp(threads[rank].resume)) _longjmp(scheduler, 1);
}
inline void stop(cudaError_t why) { error = why, wait(DONE); }

inline void resume(unsigned thread) {
  rank = thread;
  threadIdx = {rank % blockDim.x, rank / blockDim.x % blockDim.y, rank / (blockDim.x * blockDim.y)};
  if (_setjmp(scheduler)) return;
  if (threads[rank].state == READY) _longjmp(threads[rank].resume, 1);
  static ucontext_t context;
  if (!context.uc_stack.ss_size) getcontext(&context);
  context.uc_stack = {stacks[rank], 0, sizeof stacks[rank]};
  makecontext(&context, [] { kernel(), wait(DONE); }, 0);
  setcontext(&context);
}

inline void run_warp(unsigned first, unsigned lanes) {
  do {
    for (unsigned lane = 0; lane < lanes && !error; lane++)
      if (threads[first + lane].state <= READY) resume(first + lane);
    arrived = 0;
    for (unsigned lane = 0; lane < lanes; lane++)
      if (Thread& thread = threads[first + lane]; thread.state == IN_WARP)
        arrived |= 1u << lane, offers[lane] = thread.offered, thread.state = READY;
  } while (arrived && !error);
}

inline void run_block() {
  const unsigned count = blockDim.x * blockDim.y * blockDim.z;
  for (unsigned at = 0; at < count; at++) threads[at].state = NEW;
  do {
    for (unsigned first = 0; first < count; first += 32) run_warp(first, std::min(32u, count - first));
    at_barrier = 0;
    for (unsigned at = 0; at < count; at++)
      if (threads[at].state == AT_BARRIER) at_barrier++, threads[at].state = READY;
  } while (at_barrier && !error);
}

inline void offer(u64 value) { threads[rank].offered = value, wait(IN_WARP); }
inline unsigned read(unsigned value, int source, bool is_in_range = true) {
  offer(value);
  return !is_in_range ? value : arrived >> source & 1 ? unsigned(offers[source]) : 0xdeadbeef;
}
inline unsigned matching(u64 own, u64 wanted) {
  offer(own);
  unsigned lanes = 0;
  for (int lane = 0; lane < 32; lane++) lanes |= unsigned(offers[lane] == wanted) << lane;
  return lanes & arrived;
}
inline int lane() { return rank % 32; }

template <class To, class From> To bits(From value) {
  To result = {};
  memcpy(&result, &value, std::min(sizeof result, sizeof value));
  return result;
}
inline bool has(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

template <class T> T binary(std::string_view text, T a, T b) {
  if constexpr (T(0.5) == 0) {
    if (has(text, "add")) return T(unsigned(a) + unsigned(b));
    if (has(text, ".b32")) return has(text, "and") ? a & b : has(text, "xor") ? a ^ b : a | b;
  } else if (has(text, ".rn.")) return has(text, "add") ? a + b : has(text, "sub") ? a - b : has(text, "mul") ? a * b : a / b;
  else if (a != a || b != b) return has(text, "NaN") ? a + b : a != a ? b : a;
  return (a == b ? std::signbit(a) : a < b) == has(text, "min") ? a : b;
}
inline bool test(std::string_view text, float a, float b) {
  return has(text, ".eq.") ? a == b : has(text, ".neu.") ? a != b : has(text, ".lt.") ? a < b : a <= b;
}
template <class T> T redux(std::string_view text, T value) {
  if (__CUDA_ARCH__ < (has(text, "f32") ? 1000 : 800)) stop(cudaErrorLaunchFailure);
  offer(bits<u64>(value));
  for (int other = 0; other < 32; other++)
    if (other != lane() && arrived >> other & 1) value = binary(text, value, bits<T>(offers[other]));
  return value;
}
template <class To, class From> To unary(std::string_view text, From a) {
  if constexpr (sizeof(From) == 2) return float(bits<_Float16>(a));
  else if constexpr (sizeof(To) == 2) {
    if (!has(text, "bf16")) return bits<To>(_Float16(a));
    int exponent;
    std::frexp(a, &exponent);
    const int unit = std::max(exponent, -125) - 8;
    return a != a ? 0x7fff : bits<unsigned>(float(std::ldexp(std::nearbyint(std::ldexp(double(a), -unit)), unit))) >> 16;
  } else if (has(text, "f64")) return To(a);
  else if (has(text, "cvt")) return has(text, "rmi") ? std::floor(a) : std::ceil(a);
  else if (!has(text, "approx")) return has(text, "neg") ? -a : has(text, "abs") ? std::fabs(a) : std::sqrt(a);
  else if (has(text, "ex2")) return std::exp2(a);
  else return has(text, "lg2") ? std::log2(a) : has(text, "rcp") ? 1 / a : has(text, "rsqrt") ? 1 / std::sqrt(a) : has(text, "sin") ? std::sin(a) : std::cos(a);
}
template <class T> T exchange(T* at, T value) { const T old = *at; *at = value; return old; }
}  // namespace simulated

inline void __syncthreads() { simulated::wait(simulated::AT_BARRIER); }
inline int __syncthreads_count(int) { return __syncthreads(), simulated::at_barrier; }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline unsigned __shfl_sync(unsigned, unsigned v, int source, int width) { return simulated::read(v, (simulated::lane() & -width) + (source & (width - 1))); }
inline unsigned __shfl_xor_sync(unsigned, unsigned v, int mask, int width) { const int l = simulated::lane(); return simulated::read(v, l ^ mask, (l ^ mask) <= (l | (width - 1))); }
inline unsigned __shfl_up_sync(unsigned, unsigned v, int delta, int width) { const int l = simulated::lane(); return simulated::read(v, l - delta, l % width >= delta); }
inline unsigned __shfl_down_sync(unsigned, unsigned v, int delta, int width) { const int l = simulated::lane(); return simulated::read(v, l + delta, l % width + delta < width); }
inline unsigned __ballot_sync(unsigned, bool flag) { return simulated::matching(flag, true); }
inline int __any_sync(unsigned, bool flag) { return simulated::matching(flag, true) != 0; }
inline int __all_sync(unsigned, bool flag) { return simulated::matching(flag, false) == 0; }
inline unsigned __match_any_sync(unsigned, unsigned long long value) { return simulated::matching(value, value); }
extern "C" inline void __assertfail(const char* message, const char* file, unsigned line, const char* function, size_t) {
  fprintf(stderr, "%s:%u: %s: Assertion `%s` failed.\n", file, line, function, message);
  simulated::stop(cudaErrorAssert);
}

inline int __popc(unsigned a) { return __builtin_popcount(a); }
inline int __popcll(unsigned long long a) { return __builtin_popcountll(a); }
inline int __clz(int a) { return a ? __builtin_clz(a) : 32; }
inline int __clzll(long long a) { return a ? __builtin_clzll(a) : 64; }
#define ROUNDED(prefix, T) \
  inline T prefix##add_rn(T a, T b) { return a + b; } \
  inline T prefix##sub_rn(T a, T b) { return a - b; } \
  inline T prefix##mul_rn(T a, T b) { return a * b; } \
  inline T prefix##div_rn(T a, T b) { return a / b; } \
  inline T prefix##sqrt_rn(T a) { return std::sqrt(a); }
ROUNDED(__f, float)
ROUNDED(__d, double)
#define ATOMIC(name, result) template <class T> T atomic##name(T* at, T value) { return simulated::exchange<T>(at, result); }
ATOMIC(Add, T(0.5) == 0 ? T(simulated::u64(*at) + simulated::u64(value)) : *at + value)
ATOMIC(Min, std::min(*at, value))
ATOMIC(Max, std::max(*at, value))
ATOMIC(And, *at & value)
ATOMIC(Or, *at | value)
ATOMIC(Xor, *at ^ value)
ATOMIC(Exch, value)
template <class T> T atomicCAS(T* at, T expected, T value) { return simulated::exchange(at, *at == expected ? value : *at); }

inline cudaError_t cudaMalloc(void** at, size_t bytes) { return memset(*at = malloc(bytes + 4), 0xa5, bytes), cudaSuccess; }
inline cudaError_t cudaFree(void* at) { return free(at), cudaSuccess; }
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, int) { return memcpy(to, from, bytes), cudaSuccess; }
inline cudaError_t cudaMallocAsync(void** at, size_t bytes, cudaStream_t) { return cudaMalloc(at, bytes); }
inline cudaError_t cudaFreeAsync(void* at, cudaStream_t) { return cudaFree(at); }
inline cudaError_t cudaMemsetAsync(void* at, int value, size_t bytes, cudaStream_t) { return memset(at, value, bytes), cudaSuccess; }
template <class Kernel> cudaError_t cudaFuncSetAttribute(Kernel, int, int) { return cudaSuccess; }
inline cudaError_t cudaDeviceSynchronize() { return simulated::exchange(&simulated::error, cudaSuccess); }

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* launch, void (*kernel)(Parameters...), Arguments... arguments) {
  gridDim = launch->gridDim, blockDim = launch->blockDim;
  simulated::kernel = [=] { kernel(arguments...); };
  for (unsigned at = 0; at < gridDim.x * gridDim.y * gridDim.z; at++) {
    blockIdx = {at % gridDim.x, at / gridDim.x % gridDim.y, at / (gridDim.x * gridDim.y)};
    simulated::run_block();
  }
  return cudaSuccess;
}
