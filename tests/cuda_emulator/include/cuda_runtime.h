// The part of CUDA that the kernels use, for g++. emulator.cpp runs a block's threads as fibers.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

#define CUDART_VERSION 13000
#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t { cudaSuccess, cudaErrorEmulated };
using cudaStream_t = struct Stream*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace emulator {

cudaError_t run(const cudaLaunchConfig_t& config, const std::function<void()>& thread);
void barrier(int line);
uint64_t shuffle(unsigned mask, uint64_t value, int source_lane);

template <class To, class From>
To bits_as(From from) {
  To to{};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

}  // namespace emulator

cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetLastError();
const char* cudaGetErrorName(cudaError_t status);
const char* cudaGetErrorString(cudaError_t status);

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  return emulator::run(*config, [&] { kernel(arguments...); });
}

#define __syncthreads() emulator::barrier(__LINE__)

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  return emulator::bits_as<T>(emulator::shuffle(mask, emulator::bits_as<uint64_t>(value), lane));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int step) {
  return __shfl_sync(mask, value, int(threadIdx.x % 32) ^ step);
}

// Only for integers: a floating-point atomic does not compile.
inline unsigned long long atomicAdd(unsigned long long* sum, unsigned long long term) { return (*sum += term) - term; }

// Rounds its argument as the hardware's does.
#define __expf(x) exp2f((x) * 1.442695041f)

inline float __uint_as_float(unsigned x) { return emulator::bits_as<float>(x); }
inline unsigned __float_as_uint(float x) { return emulator::bits_as<unsigned>(x); }
inline int __double2loint(double x) { return int(emulator::bits_as<uint64_t>(x)); }
inline int __double2hiint(double x) { return int(emulator::bits_as<uint64_t>(x) >> 32); }
inline double __hiloint2double(int high, int low) {
  return emulator::bits_as<double>(uint64_t(unsigned(high)) << 32 | unsigned(low));
}
