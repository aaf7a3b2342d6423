// Linked into a real build with `--wrap`, so that Python hears of each launch just before the CUDA runtime does.
#include <cuda_runtime_api.h>

#include <map>

namespace {
using Listener = void (*)(const char* name, const unsigned* shape, size_t shared, void** args, int cooperative);
Listener listener;

std::map<const void*, const char*>& names() {
    static std::map<const void*, const char*> all;
    return all;
}

void tell(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared, bool cooperative, dim3 cluster = dim3()) {
    unsigned shape[] = {grid.x, grid.y, grid.z, block.x, block.y, block.z, cluster.x, cluster.y, cluster.z};
    auto found = names().find(kernel);
    if (listener) listener(found == names().end() ? "" : found->second, shape, shared, args, cooperative);
}
}  // namespace

#define WATCHED(name, cooperative)                                                                                    \
    cudaError_t __real_##name(const void*, dim3, dim3, void**, size_t, cudaStream_t) __attribute__((weak));          \
    cudaError_t __wrap_##name(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared, cudaStream_t on) { \
        tell(kernel, grid, block, args, shared, cooperative);                                                         \
        return __real_##name(kernel, grid, block, args, shared, on);                                                  \
    }

extern "C" {
__attribute__((visibility("default"))) void certify_listen(Listener own) { listener = own; }

void __real___cudaRegisterFunction(void**, const char*, char*, const char*, int, void*, void*, void*, void*, int*);
void __wrap___cudaRegisterFunction(void** module, const char* function, char* code, const char* name, int limit, void* a, void* b, void* c, void* d, int* e) {
    names()[function] = name;
    __real___cudaRegisterFunction(module, function, code, name, limit, a, b, c, d, e);
}

cudaError_t __real___cudaGetKernel(const void**, const void*) __attribute__((weak));
cudaError_t __wrap___cudaGetKernel(const void** kernel, const void* function) {
    cudaError_t status = __real___cudaGetKernel(kernel, function);
    names()[*kernel] = names()[function];
    return status;
}

WATCHED(__cudaLaunchKernel, false) WATCHED(__cudaLaunchKernel_ptsz, false) WATCHED(cudaLaunchKernel, false)
WATCHED(cudaLaunchKernel_ptsz, false) WATCHED(cudaLaunchCooperativeKernel, true)

cudaError_t __real_cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void*, void**);
cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* kernel, void** args) {
    bool cooperative = false;
    dim3 cluster;
    for (unsigned at = 0; at < launch->numAttrs; ++at) {
        const cudaLaunchAttribute& own = launch->attrs[at];
        if (own.id == cudaLaunchAttributeCooperative) cooperative = own.val.cooperative;
        if (own.id == cudaLaunchAttributeClusterDimension) cluster = dim3(own.val.clusterDim.x, own.val.clusterDim.y, own.val.clusterDim.z);
    }
    tell(kernel, launch->gridDim, launch->blockDim, args, launch->dynamicSmemBytes, cooperative, cluster);
    return __real_cudaLaunchKernelExC(launch, kernel, args);
}
}
