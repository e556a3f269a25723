// The two stages that touch the logits, and so take the time: each reads them once, and one writes the gradient.
// A group of 4 to 32 lanes takes a row.
#include "cells.h"
#include "cuda/launch.cuh"
#include "cuda/pack.cuh"

namespace asr::cuda {
namespace {

constexpr int kInFlight = 4;  // Loads that a lane issues before it uses the first.

// The fewest lanes that cover a row in one round of loads.
template <class Storage>
int lanes_for(int64_t vocabulary) {
  int lanes = 4;
  while (lanes < kWarp && int64_t(lanes) * kInFlight * kPackSize<Storage> < vocabulary) lanes *= 2;
  return lanes;
}

// The hardware's exponential keeps up with memory even on half logits. Its error grows only where the result is small.
__device__ __forceinline__ float fast_exp(float x) { return __expf(x); }
__device__ __forceinline__ double fast_exp(double x) { return exp(x); }
__device__ __forceinline__ float maximum(float a, float b) { return fmaxf(a, b); }
__device__ __forceinline__ double maximum(double a, double b) { return fmax(a, b); }

// A softmax normaliser in one pass: the sum is rescaled whenever the peak rises.
template <class Real>
struct RunningNorm {
  Real peak = -kInfinity, sum = 0;

  // Returns what to subtract from logits that are at most `bound`.
  __device__ __forceinline__ Real rise_to(Real bound) {
    const Real old = peak;
    peak = maximum(peak, bound);
    sum *= fast_exp(old - usable_peak(peak));
    return usable_peak(peak);
  }
};

template <class Storage>
__device__ __forceinline__ RunningNorm<RealOf<Storage>> scan_row(const Storage* row, int size, int lane, int lanes) {
  using Real = RealOf<Storage>;
  const RowSplit<Storage> split(row, size);
  const Pack nothing = make_pack<Storage>([](int) { return Real(-kInfinity); });
  RunningNorm<Real> norm;
  for (int first = lane; first < split.packs; first += kInFlight * lanes) {
    Pack packs[kInFlight];
#pragma unroll
    for (int p = 0; p < kInFlight; ++p) {
      packs[p] = nothing;
      if (first + p * lanes < split.packs)
        packs[p] = *reinterpret_cast<const Pack*>(row + split.start_of(first + p * lanes));
    }
    Real bound = -kInfinity;
#pragma unroll
    for (int k = 0; k < kInFlight * kPackSize<Storage>; ++k) {
      bound = maximum(bound, element<Storage>(packs[k / kPackSize<Storage>], k % kPackSize<Storage>));
    }
    const Real peak = norm.rise_to(bound);
#pragma unroll
    for (int k = 0; k < kInFlight * kPackSize<Storage>; ++k) {
      norm.sum += fast_exp(element<Storage>(packs[k / kPackSize<Storage>], k % kPackSize<Storage>) - peak);
    }
  }
  for (int i = lane; i < split.singles; i += lanes) {
    const Real x = to_real(row[split.single(i)]);
    const Real peak = norm.rise_to(x);
    norm.sum += fast_exp(x - peak);
  }
  return norm;
}

template <class Storage>
__global__ void __launch_bounds__(kThreads, kFewestBlocks) score_rows(RowArgs args, int lanes) {
  using Real = RealOf<Storage>;
  const int lane = threadIdx.x % lanes, rows_per_block = kThreads / lanes;
  // The loop's bounds are the block's, not the row's, so that every lane of a warp reaches the shuffles.
  for (int64_t first = int64_t(blockIdx.x) * rows_per_block; first < args.rows;
       first += int64_t(gridDim.x) * rows_per_block) {
    const int64_t row = first + threadIdx.x / lanes;
    const int32_t position = row < args.rows ? args.positions[row] : kPadding;
    const Storage* logits = static_cast<const Storage*>(args.logits) + smaller(row, args.rows) * args.vocabulary;
    const int32_t label = position == kPadding ? kNoLabel : args.labels[position];
    RunningNorm<Real> running;
    if (args.softmax) {
      if (position != kPadding) running = scan_row(logits, int(args.vocabulary), lane, lanes);
      Real peak = running.peak;
      for (int step = lanes / 2; step > 0; step /= 2) peak = maximum(peak, __shfl_xor_sync(kWholeWarp, peak, step));
      running.rise_to(peak);
      for (int step = lanes / 2; step > 0; step /= 2) running.sum += __shfl_xor_sync(kWholeWarp, running.sum, step);
    }
    if (lane == 0 && row < args.rows) {
      const Norm<Real> norm = make_norm(usable_peak(running.peak), running.sum);
      Moves<Real> moves{0, 0};
      if (position != kPadding) {
        moves = {to_real(logits[args.blank]), label == kNoLabel ? Real(-kInfinity) : to_real(logits[label])};
        moves = log_probabilities(moves, norm);
      }
      static_cast<Norm<Real>*>(args.norms)[row] = norm;
      static_cast<Moves<Real>*>(args.moves)[row] = moves;
    }
  }
}

template <class Storage>
__device__ __forceinline__ void zero_row(Storage* out, int size, int lane, int lanes) {
  const RowSplit<Storage> split(out, size);
  for (int p = lane; p < split.packs; p += lanes) *reinterpret_cast<Pack*>(out + split.start_of(p)) = Pack{0, 0, 0, 0};
  for (int i = lane; i < split.singles; i += lanes) out[split.single(i)] = Storage{};
}

// Each value is read and written by the same thread, so `out` may be `logits`.
template <class Storage>
__device__ __forceinline__ void differentiate_row(const RowGradient<RealOf<Storage>>& gradient, const Storage* logits,
                                                  Storage* out, int size, int blank, int lane, int lanes) {
  using Real = RealOf<Storage>;
  constexpr int kSize = kPackSize<Storage>;
  const RowSplit<Storage> split(out, size);
  const bool reads = gradient.needs_logits(), reads_packs = is_aligned(logits + split.head);
  const auto unnormalised = [&](Real x) { return reads ? fast_exp(x - gradient.peak) : Real(0); };
  const auto at = [&](int index, Real x) {
    const Real exit = index == blank ? gradient.exits.blank : index == gradient.label ? gradient.exits.label : Real(0);
    return gradient.of_exit(unnormalised(x), exit);
  };
  for (int first = lane; first < split.packs; first += kInFlight * lanes) {
    Pack packs[kInFlight] = {};
#pragma unroll
    for (int p = 0; p < kInFlight; ++p) {
      if (!reads || first + p * lanes >= split.packs) continue;
      const Storage* from = logits + split.start_of(first + p * lanes);
      if (reads_packs) {
        packs[p] = *reinterpret_cast<const Pack*>(from);
      } else {  // A view into a larger tensor may be aligned differently from its gradient.
        packs[p] = make_pack<Storage>([&](int k) { return to_real(from[k]); });
      }
    }
#pragma unroll
    for (int p = 0; p < kInFlight; ++p) {
      if (first + p * lanes >= split.packs) continue;
      const int start = split.start_of(first + p * lanes);
      const Pack in = packs[p];
      Pack result;
      if (unsigned(blank - start) < unsigned(kSize) || unsigned(gradient.label - start) < unsigned(kSize)) {
        result = make_pack<Storage>([&](int k) { return at(start + k, element<Storage>(in, k)); });
      } else {
        result = make_pack<Storage>([&](int k) { return gradient.of_other(unnormalised(element<Storage>(in, k))); });
      }
      *reinterpret_cast<Pack*>(out + start) = result;
    }
  }
  for (int i = lane; i < split.singles; i += lanes) {
    const int index = split.single(i);
    out[index] = to_storage<Storage>(at(index, reads ? to_real(logits[index]) : Real(0)));
  }
}

template <class Storage>
__global__ void __launch_bounds__(kThreads, kFewestBlocks) write_gradient(GradientArgs args, int lanes) {
  const int lane = threadIdx.x % lanes, rows_per_block = kThreads / lanes, size = int(args.vocabulary);
  const int64_t first = int64_t(blockIdx.x) * rows_per_block + threadIdx.x / lanes;
  for (int64_t row = first; row < args.rows; row += int64_t(gridDim.x) * rows_per_block) {
    Storage* out = static_cast<Storage*>(args.gradient) + row * args.vocabulary;
    const int32_t position = args.positions[row];
    if (position == kPadding) {
      zero_row(out, size, lane, lanes);
    } else {
      const Storage* logits = static_cast<const Storage*>(args.logits) + row * args.vocabulary;
      differentiate_row(RowGradient<RealOf<Storage>>(args, row, position), logits, out, size, int(args.blank), lane,
                        lanes);
    }
  }
}

}  // namespace

void Backend::rows(const RowArgs& args) const {
  with_storage(args.dtype, [&](auto storage) {
    using Storage = decltype(storage);
    const int lanes = args.softmax ? lanes_for<Storage>(args.vocabulary) : 1;
    launch(*this, score_rows<Storage>, {blocks_for(args.rows, kThreads / lanes)}, args, lanes);
  });
}

void Backend::gradient(const GradientArgs& args) const {
  with_storage(args.dtype, [&](auto storage) {
    using Storage = decltype(storage);
    const int lanes = lanes_for<Storage>(args.vocabulary);
    launch(*this, write_gradient<Storage>, {blocks_for(args.rows, kThreads / lanes)}, args, lanes);
  });
}

}  // namespace asr::cuda
