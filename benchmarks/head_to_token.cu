// The schedule of programs/head_to_token.sm86: a block for each position, a thread for each pair of components.
#include <cuda_fp16.h>

extern "C" __global__ void __launch_bounds__(256)
head_to_token(const float* __restrict__ context, __half2* __restrict__ tokens) {
  int position = blockIdx.x, head = threadIdx.x >> 5, component = (threadIdx.x & 31) * 2;
  const float* pair = context + (head * 65536 + position * 64 + component);
  tokens[(position * 512 + head * 64 + component) >> 1] = __floats2half2_rn(pair[0], pair[1]);
}
