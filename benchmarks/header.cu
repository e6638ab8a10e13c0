// What header.py adds to collectives.cu and reducegen.cuh: the header's arms, and three ordinary kernels.

DEV Arg as_arg(reducegen::tuple<float, u32> best) { return {best._0, best._1}; }

// `chain`, for an arm whose calls share a `turns`.
template <class Arm, int K> DEV void chain_with_turns(int rounds, Arrays<K> arrays) {
  typename Arm::T seed;
  load(seed, arrays);
  reducegen::block::turns turns;
  auto v = seed;
#pragma unroll 1
  for (int round = 0; round < rounds; round++)
#pragma unroll
    for (int step = 0; step < 4; step++) v = mix(Arm::run(v, turns), seed);
  store(Arm::run(v, turns), arrays);
}

// The reductions of a block of 256. Every thread gets a sum or a maximum, and thread 0 an argmax.
template <cub::BlockReduceAlgorithm Algorithm> struct WithCub {
  DEV float sum(float v) { return CubBlock<float, Sum, Algorithm>::run(v); }
  DEV float max(float v) { return CubBlock<float, Max, Algorithm>::run(v); }
  DEV Arg argmax(Arg v) {
    __shared__ typename cub::BlockReduce<Arg, 256, Algorithm>::TempStorage s;
    return cub::BlockReduce<Arg, 256, Algorithm>(s).Reduce(v, ArgMax());
  }
};
struct WithHeader {
  DEV float sum(float v) { return reducegen::block::reduce_all_add<256>(v); }
  DEV float max(float v) { return reducegen::block::reduce_all_max<256>(v); }
  DEV Arg argmax(Arg v) { return as_arg(reducegen::block::reduce_argmax<256>(v.v, v.i, reducegen::block::synced{})); }
};
struct WithTurns {
  reducegen::block::turns turns;
  DEV float sum(float v) { return reducegen::block::reduce_all_add<256>(v, turns); }
  DEV float max(float v) { return reducegen::block::reduce_all_max<256>(v, turns); }
  DEV Arg argmax(Arg v) { return as_arg(reducegen::block::reduce_argmax<256>(v.v, v.i, turns)); }
};

// Each kernel has a block for a row, and keeps the row in registers: N elements for each thread.
template <int N> DEV size_t place(int k) { return (size_t(blockIdx.x) * N + k) * 256 + threadIdx.x; }

template <class Reductions, int N> DEV void softmax(const float* x, float* y) {
  Reductions block;
  float v[N], top = -INFINITY, total = 0;
  for (int k = 0; k < N; k++) top = fmaxf(top, v[k] = x[place<N>(k)]);
  top = block.max(top);
  for (int k = 0; k < N; k++) total += v[k] = __expf(v[k] - top);
  const float scale = 1 / block.sum(total);
  for (int k = 0; k < N; k++) y[place<N>(k)] = v[k] * scale;
}

template <class Reductions, int N> DEV void layer_norm(const float* x, float* y) {
  Reductions block;
  float v[N], total = 0, squares = 0;
  for (int k = 0; k < N; k++) total += v[k] = x[place<N>(k)];
  const float mean = block.sum(total) / (256 * N);
  for (int k = 0; k < N; k++) squares += (v[k] - mean) * (v[k] - mean);
  const float scale = rsqrtf(block.sum(squares) / (256 * N) + 1e-5f);
  for (int k = 0; k < N; k++) y[place<N>(k)] = (v[k] - mean) * scale;
}

template <class Reductions, int N> DEV void top_1(const float* x, u32* y) {
  Reductions block;
  Arg best = {x[place<N>(0)], threadIdx.x};
  for (int k = 1; k < N; k++) best = ArgMax()(best, {x[place<N>(k)], k * 256 + threadIdx.x});
  best = block.argmax(best);
  if (threadIdx.x == 0) y[blockIdx.x] = best.i;
}
