"""A program with CuPy's raw kernels: one right launch and one that reads too far, by each way to make a kernel."""

import cupy

CODE = """extern "C" __global__ void twice(const float* x, float* y, int n, int slack) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i + slack];
}"""

for n, kernel in ((1000, cupy.RawKernel(CODE, "twice")), (500, cupy.RawModule(code=CODE).get_function("twice"))):
    for slack in (0, 0, 1):
        x = cupy.random.rand(n, dtype=cupy.float32)
        y = cupy.empty_like(x)
        kernel((-(-n // 128),), (128,), (x, y, cupy.int32(n), cupy.int32(slack)))
print(y.get().shape)
