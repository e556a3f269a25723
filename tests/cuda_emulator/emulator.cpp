// Runs one block at a time, with a fiber for each thread. A warp runs as far ahead as barriers let it, so a missing
// barrier shows as a result that depends on the order. It is stricter than a GPU: every thread must reach a barrier,
// and every lane that a shuffle names must call it.
#include "emulator.h"

#include <cuda_runtime.h>
#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <random>

constexpr size_t kSharedLimit = 48 << 10, kStackBytes = 128 << 10;
constexpr unsigned char kPoison = 0xff;  // NaN in every floating-point type.

dim3 threadIdx, blockIdx, blockDim, gridDim;
alignas(16) unsigned char asr_shared_bytes[2 * kSharedLimit];

namespace emulator {

State state;

namespace {

enum class Status { ready, at_shuffle, at_barrier, done };

struct Fiber {
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  ucontext_t start;
  void* resume_at[5];
  bool started = false;
  Status status;
  int line, source_lane;
  unsigned mask;
  uint64_t sent, received;
};

std::vector<std::unique_ptr<Fiber>> fibers;
Fiber* running;
void* scheduler_at[5];
const std::function<void()>* body;
std::string fault;
std::mt19937 dice;

// The compiler's own setjmp makes no system call, unlike swapcontext, and is a hundred times faster.
__attribute__((noinline, no_sanitize_address)) void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noipa, no_sanitize_address)) void suspend(Status status) {
  running->status = status;
  if (!__builtin_setjmp(running->resume_at)) jump(scheduler_at);
}

void live() {
  for (;;) {
    (*body)();
    suspend(Status::done);
  }
}

__attribute__((noipa, no_sanitize_address)) void resume(Fiber* fiber) {
  running = fiber;
  if (__builtin_setjmp(scheduler_at)) return;
  if (running->started) jump(running->resume_at);
  running->started = true;
  setcontext(&running->start);
}

void add_fiber() {
  Fiber* fiber = fibers.emplace_back(new Fiber).get();
  getcontext(&fiber->start);
  fiber->start.uc_stack = {fiber->stack.get(), 0, kStackBytes};
  makecontext(&fiber->start, live, 0);
}

std::vector<unsigned> ordered(size_t count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (state.order == Order::backward) std::reverse(order.begin(), order.end());
  if (state.order == Order::shuffled) std::shuffle(order.begin(), order.end(), dice);
  return order;
}

// Completes each shuffle that all its lanes have reached. Returns whether there was one.
bool exchange(unsigned first_thread, unsigned lanes) {
  bool any = false;
  for (unsigned lane = 0; lane < lanes; ++lane) {
    if (fibers[first_thread + lane]->status != Status::at_shuffle) continue;
    const unsigned mask = fibers[first_thread + lane]->mask;
    unsigned arrived = 0;
    for (unsigned other = 0; other < lanes; ++other) {
      const Fiber& fiber = *fibers[first_thread + other];
      arrived |= unsigned(fiber.status == Status::at_shuffle && fiber.mask == mask) << other;
    }
    if (arrived != mask) continue;
    for (unsigned other = 0; other < lanes; ++other) {
      if (!(mask >> other & 1)) continue;
      Fiber& fiber = *fibers[first_thread + other];
      fiber.received = fibers[first_thread + fiber.source_lane]->sent;
      fiber.status = Status::ready;
    }
    any = true;
  }
  return any;
}

void run_warp(unsigned warp, const std::vector<unsigned>& lane_order) {
  const unsigned first_thread = 32 * warp, lanes = std::min(32u, blockDim.x - first_thread);
  do {
    for (unsigned lane : lane_order) {
      if (lane >= lanes || fibers[first_thread + lane]->status != Status::ready) continue;
      threadIdx.x = first_thread + lane;
      resume(fibers[threadIdx.x].get());
      if (!fault.empty()) return;
    }
  } while (exchange(first_thread, lanes));
}

void run_block(size_t shared_bytes) {
  constexpr size_t kWatched = 4096;
  memset(asr_shared_bytes, kPoison, shared_bytes + kWatched);
  ASAN_POISON_MEMORY_REGION(asr_shared_bytes + shared_bytes, kWatched);
  for (bool again = true; again && fault.empty();) {
    for (unsigned thread = 0; thread < blockDim.x; ++thread) fibers[thread]->status = Status::ready;
    const std::vector<unsigned> lane_order = ordered(32);
    for (unsigned warp : ordered((blockDim.x + 31) / 32)) {
      if (fault.empty()) run_warp(warp, lane_order);
    }
    again = fibers[0]->status == Status::at_barrier;
    for (unsigned thread = 0; thread < blockDim.x && fault.empty(); ++thread) {
      const Fiber& fiber = *fibers[thread];
      if (fiber.status == Status::at_shuffle) {
        fault = "wrong shuffle mask: it names a lane that does not take part";
      } else if (fiber.status != fibers[0]->status || (again && fiber.line != fibers[0]->line)) {
        fault = "deadlock: not every thread reaches the same barrier";
      }
    }
  }
  ASAN_UNPOISON_MEMORY_REGION(asr_shared_bytes + shared_bytes, kWatched);
  const unsigned char* beyond = asr_shared_bytes + shared_bytes;
  if (std::count(beyond, beyond + kWatched, kPoison) != kWatched) fault = "overrun of shared memory";
}

bool within_limits(const cudaLaunchConfig_t& config) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  return grid.x >= 1 && grid.x <= INT32_MAX && grid.y >= 1 && grid.y <= 65535 && block.x >= 1 && block.x <= 1024 &&
         config.dynamicSmemBytes <= kSharedLimit;
}

// Ends the launch from inside a thread, which is never resumed.
void fail(const std::string& reason) {
  fault = reason;
  suspend(Status::done);
}

}  // namespace

cudaError_t run(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  state.launches.push_back({state.device, reinterpret_cast<uintptr_t>(config.stream)});
  fault = state.refusal;
  if (!within_limits(config)) fault = "a launch beyond CUDA's limits";
  if (config.gridDim.z * config.blockDim.y * config.blockDim.z != 1) fault = "a launch shape that is not emulated";
  if (!fault.empty()) return cudaErrorEmulated;
  gridDim = config.gridDim, blockDim = config.blockDim, body = &thread;
  threadIdx = dim3(0, 0, 0);
  dice.seed(state.launches.size());
  while (fibers.size() < blockDim.x) add_fiber();
  for (unsigned block : ordered(size_t(gridDim.x) * gridDim.y)) {
    blockIdx = dim3(block % gridDim.x, block / gridDim.x, 0);
    run_block(config.dynamicSmemBytes);
    if (!fault.empty()) {
      fibers.clear();  // Some are stuck inside the kernel.
      return cudaErrorEmulated;
    }
  }
  return cudaSuccess;
}

void barrier(int line) {
  running->line = line;
  suspend(Status::at_barrier);
}

uint64_t shuffle(unsigned mask, uint64_t value, int source_lane) {
  if (source_lane < 0 || source_lane > 31 || !(mask >> source_lane & 1) || !(mask >> threadIdx.x % 32 & 1)) {
    fail("wrong shuffle mask: it leaves out the caller or its source");
  }
  running->mask = mask, running->sent = value, running->source_lane = source_lane;
  suspend(Status::at_shuffle);
  return running->received;
}

}  // namespace emulator

// Kernels are compiled with -fsanitize=alignment, which calls this.
extern "C" __attribute__((visibility("hidden"))) void __ubsan_handle_type_mismatch_v1(void*, void*) {
  emulator::fail("misaligned access");
}

cudaError_t cudaGetDevice(int* device) { return *device = emulator::state.device, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return emulator::state.device = device, cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorName(cudaError_t) { return emulator::fault.c_str(); }
const char* cudaGetErrorString(cudaError_t) { return "found by the emulator"; }
