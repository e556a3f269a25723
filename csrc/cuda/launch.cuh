// The one way that kernels are started.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "cuda/backend.h"

// A block's shared memory, of the size that its launch asked for.
extern __shared__ __align__(16) unsigned char asr_shared_bytes[];

namespace asr::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffffu;
constexpr int kThreads = 256;
constexpr int kFewestBlocks = 2;  // On a multiprocessor. Left to guess, the compiler spills to fit one more.

template <class T>
__device__ __forceinline__ T* shared() {
  return reinterpret_cast<T*>(asr_shared_bytes);
}

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, so that it is not blamed on a later call.
  throw std::runtime_error(std::string(cudaGetErrorName(status)) + ": " + cudaGetErrorString(status));
}

class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check(cudaGetDevice(&callers_));
    if (callers_ != device_) check(cudaSetDevice(device_));
  }

  ~DeviceGuard() {
    if (callers_ != device_) cudaSetDevice(callers_);
  }

 private:
  int device_, callers_ = 0;
};

struct Grid {
  int64_t blocks;
  int64_t parts = 1;  // blockIdx.y
  int threads = kThreads;
  size_t shared_bytes = 0;
};

// For kernels that stride over their work: more blocks than any card runs at once, and far below CUDA's limit.
inline int64_t blocks_for(int64_t work, int64_t work_per_block) {
  return smaller<int64_t>(divide_up(work, work_per_block), 1 << 20);
}

// How many blocks share each item of a batch, for kernels that stride over an item's rows.
inline int64_t parts_for(int64_t rows, int64_t batch) {
  return smaller<int64_t>(divide_up(rows, batch * 4 * kThreads), 1024);
}

// Enough warps for one thread to a column, up to the size beyond which a barrier costs more than another strip.
constexpr int kWidestWavefront = 512;
inline int wavefront_threads(int64_t columns) {
  return int(smaller<int64_t>(divide_up(larger<int64_t>(columns, 1), kWarp) * kWarp, kWidestWavefront));
}

template <class... Parameters>
void launch(const Backend& backend, void (*kernel)(Parameters...), Grid grid, Parameters... arguments) {
  if (grid.blocks > INT32_MAX) throw std::length_error("a kernel needs more blocks than CUDA allows");
  const DeviceGuard guard(backend.device);
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(unsigned(grid.blocks), unsigned(grid.parts));
  config.blockDim = dim3(unsigned(grid.threads));
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = reinterpret_cast<cudaStream_t>(backend.stream);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace asr::cuda
