// The stages that work on a few numbers for each cell: laying out the lattices, and solving them.
#include "cells.h"
#include "cuda/launch.cuh"
#include "lattice.h"

namespace asr::cuda {
namespace {

// What a block has to know before it can place its item.
struct Census {
  unsigned long long rows_before, rows, bad_lengths, bad_labels;
};

__device__ Item place_item(const IndexArgs& args, int64_t index) {
  Census& census = *shared<Census>();
  if (threadIdx.x == 0) census = {};
  __syncthreads();  // Nobody adds to the census before it is cleared.
  Census mine = {};
  for (int64_t other = threadIdx.x; args.packed && other < args.batch; other += kThreads) {
    const bool fits = lengths_fit(args, other) && rows_of(args, other) <= args.rows;
    const int64_t rows = fits ? rows_of(args, other) : 0;
    mine.bad_lengths += !fits;
    mine.rows += rows;
    if (other < index) mine.rows_before += rows;
  }
  const bool fits = lengths_fit(args, index);
  for (int64_t u = threadIdx.x; fits && u < args.target_lengths[index]; u += kThreads) {
    mine.bad_labels += !label_fits(args, args.targets[index * args.max_labels + u]);
  }
  if (mine.rows_before) atomicAdd(&census.rows_before, mine.rows_before);
  if (mine.rows) atomicAdd(&census.rows, mine.rows);
  if (mine.bad_lengths) atomicAdd(&census.bad_lengths, mine.bad_lengths);
  if (mine.bad_labels) atomicAdd(&census.bad_labels, mine.bad_labels);
  __syncthreads();  // Nobody reads the census before it is complete.

  if (args.packed && (census.bad_lengths || int64_t(census.rows) != args.rows)) {
    // One wrong length moves every item after it, and nothing says which it is. The rows are shared out evenly.
    const int64_t share = divide_up(args.rows, args.batch), first_row = smaller(args.rows, index * share);
    return {first_row, smaller(share, args.rows - first_row), 0, 0, 0, 0};
  }
  const int64_t first_row = args.packed ? int64_t(census.rows_before) : index * rows_of(args, index);
  if (!fits || census.bad_labels) return {first_row, rows_of(args, index), 0, 0, 0, 0};
  return valid_item(args, index, first_row);
}

// Block (item, part).
__global__ void __launch_bounds__(kThreads, kFewestBlocks) index_cells(IndexArgs args) {
  const int64_t index = blockIdx.x, start = blockIdx.y * kThreads + threadIdx.x, step = gridDim.y * kThreads;
  const Item item = place_item(args, index);
  if (start == 0) args.items[index] = item;
  for (int64_t u = start; u < args.columns; u += step)
    args.labels[index * args.columns + u] = label_at(args, index, item, u);
  for (int64_t row = start; row < item.rows; row += step) {
    index_row(args, index, item, row, item.valid ? row / item.stride : 0, item.valid ? row % item.stride : 0);
  }
}

constexpr int kAhead = 4;  // Steps whose log-probabilities are loaded while the steps before them run.

template <class Real, bool kBeta>
__device__ __forceinline__ void load_steps(const Sweep<Real, kBeta>& sweep, int64_t first, int j,
                                           Moves<Real> (&steps)[kAhead]) {
#pragma unroll
  for (int k = 0; k < kAhead; ++k) {
    const int64_t i = first + k;
    const bool inside = i >= 0 && i < sweep.lattice.item.frames && j < sweep.lattice.item.columns;
    steps[k].blank = inside && i > 0 ? sweep.blank_step(int(i), j) : Real(0);
    steps[k].label = inside && j > 0 ? sweep.label_step(int(i), j) : Real(0);
  }
}

// A wavefront. Each thread walks down one column, a step behind its left neighbour, whose latest value it reads from
// shared memory. Lattices wider than the block are taken in strips.
template <class Real, bool kBeta>
__device__ __forceinline__ void sweep_lattice(const Sweep<Real, kBeta>& sweep) {
  const int frames = sweep.lattice.item.frames, columns = sweep.lattice.item.columns;
  const int x = threadIdx.x, width = blockDim.x;
  double* const latest = shared<double>();  // (2, width): even steps write one half, and odd steps the other.
  for (int64_t strip = 0; strip < columns; strip += width) {
    const int j = int(smaller<int64_t>(strip + x, columns));
    const int64_t steps = frames + smaller<int64_t>(width, columns - strip) - 1;
    double value = -kInfinity;
    Moves<Real> now[kAhead], next[kAhead];
    load_steps(sweep, -x, j, next);
    for (int64_t step = 0; step < steps; step += kAhead) {
#pragma unroll
      for (int k = 0; k < kAhead; ++k) now[k] = next[k];
      load_steps(sweep, step + kAhead - x, j, next);
#pragma unroll
      for (int k = 0; k < kAhead; ++k) {
        const int64_t i = step + k - x;
        if (i >= 0 && i < frames && j < columns) {
          const double left = j == 0   ? -kInfinity
                              : x == 0 ? sweep.value(int(i), j - 1)
                                       : latest[(k + 1) % 2 * width + x - 1];
          value = log_add<Real>(value + now[k].blank, left + (now[k].label + sweep.label_bonus(int(i))));
          if (i == 0 && j == 0) value = sweep.origin();
          sweep.value(int(i), j) = latest[k % 2 * width + x] = value;
        }
        // This step's values are written before the next reads them, and read before the one after overwrites them.
        // The last barrier of a strip also publishes its final column to the next strip.
        __syncthreads();
      }
    }
  }
}

// Block (item, 0) finds alpha, and block (item, 1) beta.
template <class Real>
__global__ void __launch_bounds__(kWidestWavefront, 1) sweep_lattices(LatticeArgs args) {
  const Lattice<Real> lattice(args, blockIdx.x);
  if (!lattice.item.valid) return;
  if (blockIdx.y == 0) {
    sweep_lattice(Sweep<Real, false>{lattice});
  } else {
    sweep_lattice(Sweep<Real, true>{lattice});
  }
}

// Block (item, part).
template <class Real>
__global__ void __launch_bounds__(kThreads, kFewestBlocks) write_exits(LatticeArgs args) {
  const Lattice<Real> lattice(args, blockIdx.x);
  const Item& item = lattice.item;
  const int64_t start = blockIdx.y * kThreads + threadIdx.x;
  const double normaliser = lattice.normaliser();
  if (start == 0) static_cast<Real*>(args.costs)[blockIdx.x] = Real(-lattice.log_likelihood());
  for (int64_t row = start; row < item.rows; row += gridDim.y * kThreads) {
    if (!item.valid) {
      lattice.moves[row] = {kNaN, kNaN};
    } else if (const int t = int(row / item.stride), u = int(row % item.stride); t < item.frames && u < item.columns) {
      lattice.moves[row] = lattice.exits(lattice.log_exits(t, u, normaliser));
    }
  }
}

}  // namespace

void Backend::index(const IndexArgs& args) const {
  launch(*this, index_cells, {args.batch, parts_for(args.rows, args.batch), kThreads, sizeof(Census)}, args);
}

void Backend::lattice(const LatticeArgs& args) const {
  with_real(args.dtype, [&](auto real) {
    const int threads = wavefront_threads(args.columns);
    launch(*this, sweep_lattices<decltype(real)>, {args.batch, 2, threads, 2 * threads * sizeof(double)}, args);
    launch(*this, write_exits<decltype(real)>, {args.batch, parts_for(args.rows, args.batch)}, args);
  });
}

}  // namespace asr::cuda
