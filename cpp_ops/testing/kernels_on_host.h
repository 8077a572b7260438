// kernels.cu compiled for the host: a few definitions stand in for CUDA's, and a loop for the grid.
#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <string>

struct Index { int x, y; };
static thread_local Index blockIdx, blockDim, threadIdx;

#define __global__ __attribute__((visibility("hidden")))
#define __device__
#define __forceinline__ inline

static float __ldg(const float* address) { return *address; }
static void atomicAdd(unsigned long long* address, unsigned long long value) { *address += value; }

#include "../csrc/kernels.cu"

// Copies a launch's argument block, and returns the function that runs one thread.
using Kernel = std::function<std::function<void()>(const void*)>;

template <class Arguments>
Kernel on_host(void (*kernel)(Arguments)) {
    return [kernel](const void* block) {
        return [kernel, arguments = *static_cast<const Arguments*>(block)] { kernel(arguments); };
    };
}

#define KERNEL(name) {#name, on_host(name)}
static std::map<std::string, Kernel> kernels = {
    KERNEL(entropy),    KERNEL(resize_rows), KERNEL(resize_columns),
    KERNEL(carry),      KERNEL(overlay),     KERNEL(statistics),
};

static void run_grid(const std::function<void()>& thread, Index grid, int block_threads) {
    blockDim = {block_threads, 1};
    for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y)
        for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x)
            for (threadIdx.x = 0; threadIdx.x < block_threads; ++threadIdx.x) thread();
}
