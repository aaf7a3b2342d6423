__global__ void transpose(const float* x, float* y, int n) {
    __shared__ float tile[32][32];
    int col = blockIdx.x * 32, row = blockIdx.y * 32, i = threadIdx.y, j = threadIdx.x;
    tile[i][j] = x[(row + i) * n + col + j];
    __syncthreads();
    y[(col + i) * n + row + j] = tile[j][i];
}
