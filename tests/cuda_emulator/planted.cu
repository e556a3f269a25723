// Kernels with one fault each, to show that the emulator finds it.
#include <map>

#include "cuda/launch.cuh"

namespace {

using namespace asr::cuda;
constexpr int kBlock = 64;

// out[x] = x - 1, passed through shared memory.
template <bool kBarrier>
__global__ void pass_right(float* out) {
  shared<float>()[threadIdx.x] = float(threadIdx.x);
  if (kBarrier) __syncthreads();
  out[threadIdx.x] = threadIdx.x == 0 ? -1 : shared<float>()[threadIdx.x - 1];
}

__global__ void write_past_shared(float*) { shared<float>()[threadIdx.x + 1] = 0; }

__global__ void read_past_global(float* out) { out[threadIdx.x] = out[threadIdx.x + 1]; }

__global__ void half_reach_barrier(float*) {
  if (threadIdx.x % 2) __syncthreads();
}

__global__ void half_reach_shuffle(float* out) {
  if (threadIdx.x % 2) out[threadIdx.x] = __shfl_xor_sync(kWholeWarp, 1.f, 2);
}

__global__ void shuffle_outside_mask(float* out) { out[threadIdx.x] = __shfl_xor_sync(0xffff, 1.f, 1); }

__global__ void load_misaligned(float* out) { *reinterpret_cast<uint4*>(out) = *reinterpret_cast<uint4*>(out + 5); }

}  // namespace

// `out` holds 64 floats.
void run_planted(const std::string& name, uintptr_t out, int64_t parts) {
  const std::map<std::string, void (*)(float*)> kernels = {
      {"sound", pass_right<true>},
      {"missing barrier", pass_right<false>},
      {"shared overrun", write_past_shared},
      {"global overrun", read_past_global},
      {"divergent barrier", half_reach_barrier},
      {"divergent shuffle", half_reach_shuffle},
      {"narrow mask", shuffle_outside_mask},
      {"misaligned", load_misaligned},
  };
  launch(Backend{0, 0}, kernels.at(name), {1, parts, kBlock, kBlock * sizeof(float)}, reinterpret_cast<float*>(out));
}
