"""A program with a CUDA extension: one right launch, one that reads too far, and one into memory that C++ cleared."""

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
__global__ void twice(const float* x, float* y, int n, int slack) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i + slack];
}

__global__ void total(const float* x, float* y) { atomicAdd(y, x[threadIdx.x]); }

torch::Tensor doubled(torch::Tensor x, int slack) {
    auto y = torch::empty_like(x);
    int n = x.numel();
    twice<<<(n + 127) / 128, 128>>>(x.data_ptr<float>(), y.data_ptr<float>(), n, slack);
    return y;
}

torch::Tensor summed(torch::Tensor x) {
    auto y = torch::empty({1}, x.options());
    cudaMemset(y.data_ptr<float>(), 0, 4);
    total<<<1, 128>>>(x.data_ptr<float>(), y.data_ptr<float>());
    return y;
}
"""
HEADS = "torch::Tensor doubled(torch::Tensor x, int slack); torch::Tensor summed(torch::Tensor x);"

extension = load_inline("doubling", HEADS, SOURCE, functions=["doubled", "summed"])
x = torch.randn(1000, device="cuda")
for slack in (0, 0, 1):
    extension.doubled(x, slack)
extension.summed(x)
