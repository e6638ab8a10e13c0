// For kernels.py and scans.py: CUB's device-wide reductions and scans, and a plain copy and a plain read. All run on the default stream.
#include <cub/cub.cuh>
#include <cuda_bf16.h>

using bf16 = __nv_bfloat16;

__global__ void copy_kernel(const uint4* x, uint4* y, size_t count) {
  size_t at = blockIdx.x * 512ull + threadIdx.x;
  if (at + 256 >= count) return;  // the last few bytes of a ragged size are left out
  uint4 a = __ldg(x + at), b = __ldg(x + at + 256);
  y[at] = a;
  y[at + 256] = b;
}

__global__ void read_kernel(const uint4* x, unsigned* y) {
  unsigned bits = 0;
  for (int i = 0; i < 4; i++) {
    uint4 a = __ldg(x + blockIdx.x * 1024ull + i * 256 + threadIdx.x);
    bits ^= a.x ^ a.y ^ a.z ^ a.w;
  }
  if (bits == 0x12345) *y = bits;  // keeps the loads alive
}

struct AddAsFloat {
  __device__ float operator()(float a, float b) const { return a + b; }
};

extern "C" {
void plain_copy(const uint4* x, uint4* y, size_t bytes) { copy_kernel<<<bytes / 8192, 256>>>(x, y, bytes / 16); }
void plain_read(const uint4* x, unsigned* y, size_t bytes) { read_kernel<<<bytes / 16384, 256>>>(x, y); }
void whole_sum(void* scratch, size_t room, const float* x, float* y, size_t n) {
  cub::DeviceReduce::Sum(scratch, room, x, y, int(n));
}
void select_flagged(void* scratch, size_t room, const bool* mask, const float* x, float* y, long long* count, size_t n) {
  cub::DeviceSelect::Flagged(scratch, room, x, mask, y, count, int(n));
}
void whole_sum_f64(void* scratch, size_t room, const double* x, double* y, size_t n) {
  cub::DeviceReduce::Sum(scratch, room, x, y, int(n));
}
void whole_argmax(void* scratch, size_t room, const float* x, long long* y, size_t n) {
  cub::DeviceReduce::ArgMax(scratch, room, x, (float*)(y + 1), y, n);
}
void scan_f32(void* scratch, size_t room, const float* x, float* y, size_t n) {
  cub::DeviceScan::InclusiveSum(scratch, room, x, y, int(n));
}
void scan_i32(void* scratch, size_t room, const int* x, int* y, size_t n) {
  cub::DeviceScan::InclusiveSum(scratch, room, x, y, int(n));
}
void row_sum(void* scratch, size_t room, const bf16* x, float* y, size_t rows, size_t cols) {
  cub::DeviceSegmentedReduce::Reduce(scratch, room, x, y, rows, int(cols), AddAsFloat(), 0.f);
}
void segment_sum(void* scratch, size_t room, const float* x, float* y, size_t segments, const int* offsets) {
  cub::DeviceSegmentedReduce::Sum(scratch, room, x, y, segments, offsets, offsets + 1);
}
void row_argmax(void* scratch, size_t room, const bf16* x, cuda::std::pair<int, bf16>* y, size_t rows, size_t cols) {
  cub::DeviceSegmentedReduce::ArgMax(scratch, room, x, y, rows, int(cols));
}
}
