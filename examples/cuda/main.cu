// Three ways to use reducegen from CUDA C++, each checked against a plain loop.
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "reducegen.cuh"  // reducegen header
#include "rows.cuh"       // reducegen compile rows.rk --emit cuda

constexpr int ROWS = 100, COLS = 256;
constexpr float DECAY = 0.9f;

// A built-in collective in your own kernel.
__global__ void centre(const float* x, float* y) {
  const int at = blockIdx.x * COLS + threadIdx.x;
  y[at] = x[at] - reducegen::block::reduce_all_add<COLS>(x[at]) / COLS;
}

// An exported function, which has a combiner of its own, in your own kernel.
__global__ void energy(const float* x, float decay, float* y) {
  const int at = blockIdx.x * COLS + threadIdx.x;
  y[at] = decayed_sum(x[at] * x[at], decay);
}

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
  std::exit(2);
}

float* matrix() {
  float* elements = nullptr;
  check(cudaMallocManaged(&elements, ROWS * COLS * sizeof(float)));
  return elements;
}

bool is_close(float actual, double expected) { return std::fabs(actual - expected) < 1e-4; }

int main() {
  float *x = matrix(), *centred = matrix(), *energies = matrix(), *smoothed = matrix();
  for (int at = 0; at < ROWS * COLS; at++) x[at] = float(std::rand()) / float(RAND_MAX);

  centre<<<ROWS, COLS>>>(x, centred);
  energy<<<ROWS, COLS>>>(x, DECAY, energies);
  check(cudaGetLastError());
  check(launch_smooth(x, DECAY, smoothed, ROWS));  // a whole kernel: its launcher knows the grid and the block
  check(cudaDeviceSynchronize());

  int wrong = 0;
  for (int first = 0; first < ROWS * COLS; first += COLS) {
    double mean = 0, squares = 0, sum = 0;
    for (int at = first; at < first + COLS; at++) mean += x[at] / COLS;
    for (int at = first; at < first + COLS; at++) {
      squares = DECAY * squares + x[at] * x[at];
      sum = DECAY * sum + x[at];
      wrong += !is_close(centred[at], x[at] - mean) + !is_close(energies[at], squares) + !is_close(smoothed[at], sum);
    }
  }
  std::printf("%d of %d results are wrong\n", wrong, 3 * ROWS * COLS);
  for (float* elements : {x, centred, energies, smoothed}) check(cudaFree(elements));
  return wrong != 0;
}
