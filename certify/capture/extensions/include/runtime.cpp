// Stands for the CUDA runtime, and runs nothing. A call of any other part of it raises an error.
#include <cstring>

#include "certify_bridge.h"

namespace certify {
Callback callback;
struct Module {
    const char* library;
    const char* text;
};
struct Registration {
    Registration(const char* library, const char* key, void (*fill)(Module&));
};

namespace {
struct Entry {
    const void* key;
    const char* name;
};
std::vector<Entry>& entries(bool of_kernels) {
    static std::vector<Entry> kernels, modules;
    return of_kernels ? kernels : modules;
}
struct Configuration {
    dim3 grid, block;
    size_t shared;
    void* stream;
};
std::vector<Configuration> configurations;

long number(const void* pointer) { return reinterpret_cast<long>(pointer); }

cudaError_t launched(const void* function, dim3 grid, dim3 block, void** args, size_t shared, bool cooperative) {
    for (Entry kernel : entries(true))
        if (kernel.key == function) {
            call("launch", {kernel.name, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, number(args), cooperative});
            return cudaSuccess;
        }
    throw std::runtime_error("a kernel of another library is launched");
}
}  // namespace

Registration::Registration(const char* library, const char* key, void (*fill)(Module&)) {
    if (!*key || !strcmp(key, "CUDA") || !strncmp(key, "Composite", 9)) entries(false).push_back({(void*)fill, library});
}
}  // namespace certify

using namespace certify;
#define SUCCEEDS(name, ...) \
    cudaError_t name(__VA_ARGS__) { return cudaSuccess; }

extern "C" {
int certify_start(Callback own) try {
    callback = own;
    for (Entry entry : entries(false)) {
        Module module{entry.name};
        reinterpret_cast<void (*)(Module&)>(entry.key)(module);
    }
    return 0;
} catch (...) {
    return 1;
}

void** __cudaRegisterFatBinary(void*) { return nullptr; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar() {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterFunction(void**, const char* function, char*, const char* name) { entries(true).push_back({function, name}); }
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream) {
    return configurations.push_back({grid, block, shared, stream}), 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
    Configuration last = configurations.back();
    *grid = last.grid, *block = last.block, *shared = last.shared, *stream = last.stream;
    return configurations.pop_back(), cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** kernel, const void* function) { return *kernel = function, cudaSuccess; }
cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared, cudaStream_t) {
    return launched(kernel, grid, block, args, shared, false);
}
cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared, cudaStream_t) {
    return launched(kernel, grid, block, args, shared, false);
}
cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared, cudaStream_t) {
    return launched(kernel, grid, block, args, shared, true);
}
cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
    for (Entry kernel : entries(true))
        if (kernel.key == function && attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) call("opt_in", {kernel.name, value});
    return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) { return *pointer = (void*)call("allocate", {bytes}).whole, cudaSuccess; }
cudaError_t cudaFree(void* pointer) { return call("free", {number(pointer)}), cudaSuccess; }
cudaError_t cudaMemset(void* pointer, int value, size_t bytes) { return call("set", {number(pointer), value, bytes}), cudaSuccess; }
cudaError_t cudaMemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t) { return cudaMemset(pointer, value, bytes); }
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
    return call("copy", {number(to), number(from), bytes}), cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t) { return cudaMemcpy(to, from, bytes, kind); }
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int) {
    auto fact = [](const char* name) { return call("card", {name}).whole; };
    *card = {};
    card->major = fact("major"), card->minor = fact("minor"), card->warpSize = fact("warp_size");
    card->multiProcessorCount = fact("multi_processor_count"), card->maxThreadsPerBlock = fact("max_threads_per_block");
    card->maxThreadsPerMultiProcessor = fact("max_threads_per_multi_processor");
    card->sharedMemPerBlock = fact("shared_memory_per_block"), card->sharedMemPerBlockOptin = fact("shared_memory_per_block_optin");
    card->maxGridSize[0] = INT32_MAX, card->maxGridSize[1] = card->maxGridSize[2] = UINT16_MAX;
    return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
    if (attribute != cudaDevAttrMultiProcessorCount) throw std::runtime_error("certify does not know this attribute of the GPU");
    return *value = call("card", {"multi_processor_count"}).whole, cudaSuccess;
}
const char* cudaGetErrorString(cudaError_t) { return "no error"; }
SUCCEEDS(cudaGetLastError) SUCCEEDS(cudaPeekAtLastError) SUCCEEDS(cudaDeviceSynchronize) SUCCEEDS(cudaSetDevice, int)
SUCCEEDS(cudaStreamSynchronize, cudaStream_t)
}
