// Each block of a pair loads a row through a tensor map in a struct, and writes out the other block's.
#include <cooperative_groups.h>
#include <cuda.h>

struct Job {
    int bias;
    CUtensorMap x;
};

extern "C" __global__ void swap_rows(const __grid_constant__ Job job, int* y) {
    __shared__ alignas(128) int row[32];
    __shared__ unsigned long long full;
    auto cluster = cooperative_groups::this_cluster();
    unsigned to = __cvta_generic_to_shared(row), barrier = __cvta_generic_to_shared(&full);
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier) : "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;" ::"r"(barrier) : "memory");
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                     ::"r"(to), "l"(&job.x), "r"(0), "r"(blockIdx.x), "r"(barrier) : "memory");
        asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }"
                     ::"r"(barrier) : "memory");
    }
    cluster.sync();
    y[blockIdx.x * 32 + threadIdx.x] = cluster.map_shared_rank(row, cluster.block_rank() ^ 1)[threadIdx.x] + job.bias;
    cluster.sync();
}
