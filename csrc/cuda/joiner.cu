// The joiner's elementwise ends. A thread takes a pack of columns if every row is aligned, and otherwise one column.
#include "cuda/launch.cuh"
#include "cuda/pack.cuh"

namespace asr::cuda {
namespace {

constexpr int kWarps = kThreads / kWarp;

template <class Storage, int kCount>
struct Values {
  RealOf<Storage> at[kCount];

  __device__ __forceinline__ Values(const void* matrix, int64_t offset) {
    const Storage* from = static_cast<const Storage*>(matrix) + offset;
    if constexpr (kCount == 1) {
      at[0] = to_real(*from);
    } else {
      const Pack pack = *reinterpret_cast<const Pack*>(from);
#pragma unroll
      for (int k = 0; k < kCount; ++k) at[k] = element<Storage>(pack, k);
    }
  }
};

// A warp takes a cell.
template <class Storage, int kCount>
__global__ void __launch_bounds__(kThreads, kFewestBlocks) join_cells(JoinArgs args) {
  using Real = RealOf<Storage>;
  const int64_t first = int64_t(blockIdx.x) * kWarps + threadIdx.x / kWarp;
  for (int64_t cell = first; cell < args.cells; cell += int64_t(gridDim.x) * kWarps) {
    for (int64_t column = threadIdx.x % kWarp * kCount; column < args.width; column += kWarp * kCount) {
      const Values<Storage, kCount> frame(args.encoder_out, args.frames[cell] * args.width + column);
      const Values<Storage, kCount> history(args.predictor_out, args.positions[cell] * args.width + column);
      const auto hidden = [&](int k) { return activate<Real>(frame.at[k] + history.at[k], args.relu); };
      Storage* out = static_cast<Storage*>(args.hidden) + cell * args.width + column;
      if constexpr (kCount == 1) {
        *out = to_storage<Storage>(hidden(0));
      } else {
        *reinterpret_cast<Pack*>(out) = make_pack<Storage>(hidden);
      }
    }
  }
}

// The tile's cell for (frame, position), or -1.
__device__ int find_cell(const SpreadArgs& args, int64_t frame, int64_t position) {
  int low = 0, high = int(args.cells);
  while (low < high) {
    const int middle = low + (high - low) / 2;
    if (args.frames[middle] < frame || (args.frames[middle] == frame && args.positions[middle] < position)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low < args.cells && args.frames[low] == frame && args.positions[low] == position ? low : -1;
}

// Scattering would need atomics, so each sum gathers its terms. blockIdx.x names a row of the encoder's gradient, or
// after those one of the predictor's, and blockIdx.y a warp's width of its columns. The warps share the row's cells.
template <class Storage, int kCount>
__global__ void __launch_bounds__(kThreads, kFewestBlocks) gather_shares(SpreadArgs args) {
  using Real = RealOf<Storage>;
  const int64_t encoder_rows = args.batch * args.max_frames;
  const bool of_encoder = blockIdx.x < encoder_rows;
  const int64_t row = of_encoder ? blockIdx.x : blockIdx.x - encoder_rows;
  const int64_t item = row / (of_encoder ? args.max_frames : args.columns);
  // The row's terms are the cells of one frame, or of one position in each of the item's frames within the tile.
  const int64_t first_frame = larger<int64_t>(of_encoder ? row : item * args.max_frames, args.frames[0]);
  const int64_t last_frame =
      smaller<int64_t>(of_encoder ? row : (item + 1) * args.max_frames - 1, args.frames[args.cells - 1]);
  if (first_frame > last_frame) return;
  const int64_t terms = of_encoder ? args.columns : last_frame - first_frame + 1;

  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int64_t column = (int64_t(blockIdx.y) * kWarp + lane) * kCount;
  Real sums[kCount] = {};
  for (int64_t first = warp; first < terms; first += kThreads) {
    const int64_t term = first + lane * kWarps;
    int mine = -1;
    if (term < terms)
      mine = of_encoder ? find_cell(args, row, item * args.columns + term) : find_cell(args, first_frame + term, row);
    for (int source = 0; source < kWarp && first + source * kWarps < terms; ++source) {
      const int cell = __shfl_sync(kWholeWarp, mine, source);
      if (cell < 0 || column >= args.width) continue;
      const Values<Storage, kCount> hidden(args.hidden, cell * args.width + column);
      const Values<Storage, kCount> gradient(args.hidden_gradient, cell * args.width + column);
#pragma unroll
      for (int k = 0; k < kCount; ++k) sums[k] += through_activation(gradient.at[k], hidden.at[k], args.relu);
    }
  }
  Real* const partial = shared<Real>();  // (warps, a warp's columns)
#pragma unroll
  for (int k = 0; k < kCount; ++k) partial[threadIdx.x * kCount + k] = sums[k];
  __syncthreads();  // Every warp's sums are written before they are added up.
  const int64_t own_column = int64_t(blockIdx.y) * kWarp * kCount + threadIdx.x;
  if (threadIdx.x < kWarp * kCount && own_column < args.width) {
    Real total = 0;
    for (int other = 0; other < kWarps; ++other) total += partial[other * kWarp * kCount + threadIdx.x];
    static_cast<Real*>(of_encoder ? args.encoder_gradient : args.predictor_gradient)[row * args.width + own_column] +=
        total;
  }
}

template <class Storage, class... Pointers>
bool rows_are_aligned(int64_t width, Pointers... matrices) {
  return width % kPackSize<Storage> == 0 && (is_aligned(matrices) && ...);
}

}  // namespace

void Backend::join(const JoinArgs& args) const {
  with_storage(args.dtype, [&](auto storage) {
    using Storage = decltype(storage);
    const bool packs = rows_are_aligned<Storage>(args.width, args.encoder_out, args.predictor_out, args.hidden);
    launch(*this, packs ? join_cells<Storage, kPackSize<Storage>> : join_cells<Storage, 1>,
           {blocks_for(args.cells, kWarps)}, args);
  });
}

void Backend::spread(const SpreadArgs& args) const {
  with_storage(args.dtype, [&](auto storage) {
    using Storage = decltype(storage);
    const bool packs = rows_are_aligned<Storage>(args.width, args.hidden, args.hidden_gradient);
    const int count = packs ? kPackSize<Storage> : 1;
    const Grid grid{args.batch * (args.max_frames + args.columns), divide_up(args.width, kWarp * count), kThreads,
                    kThreads * count * sizeof(RealOf<Storage>)};
    launch(*this, packs ? gather_shares<Storage, kPackSize<Storage>> : gather_shares<Storage, 1>, grid, args);
  });
}

}  // namespace asr::cuda
