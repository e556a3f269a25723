// A block aligns one pair, as a wavefront: each thread takes one reference token through the whole hypothesis, a step
// behind its left neighbour. References longer than the block are taken in strips.
#include "cuda/launch.cuh"

namespace asr::cuda {
namespace {

__global__ void __launch_bounds__(kWidestWavefront, 1) align_pairs(EditDistanceArgs args) {
  const int64_t item = blockIdx.x;
  const int64_t found = args.hypothesis_lengths[item], wanted = args.reference_lengths[item];
  const int x = threadIdx.x, width = blockDim.x;
  if (found < 0 || found > args.longest_hypothesis || wanted < 0 || wanted > args.longest_reference) {
    if (x < 3) args.counts[3 * item + x] = -1;
    return;
  }
  if (found == 0 || wanted == 0) {
    if (x == 0) write_counts(args, item, {int32_t(found + wanted), 0});
    return;
  }
  const int64_t* hypothesis = args.hypotheses + args.hypothesis_starts[item];
  Edits* const border = args.scratch + item * (args.longest_hypothesis + 1);  // The last column of the previous strip.
  Edits* const latest = shared<Edits>();  // (2, width): even steps write one half, and odd steps the other.
  for (int64_t strip = 0; strip < wanted; strip += width) {
    const int64_t r = strip + x + 1, steps = found + smaller<int64_t>(width, wanted - strip) - 1;
    const int64_t token = r <= wanted ? args.references[args.reference_starts[item] + r - 1] : 0;
    Edits diagonal{int32_t(r - 1), 0}, value{int32_t(r), 0};
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t h = step - x + 1;
      if (h >= 1 && h <= found && r <= wanted) {
        const Edits left = r == 1 ? Edits{int32_t(h), 0} : x == 0 ? border[h] : latest[(step + 1) % 2 * width + x - 1];
        value = extend(diagonal, value, left, hypothesis[h - 1] != token);
        diagonal = left;
        latest[step % 2 * width + x] = value;
        if (x == width - 1) border[h] = value;  // Thread 0 read this entry many barriers ago.
      }
      __syncthreads();  // This step's values are written before the next reads them, and read before it is repeated.
    }
    if (r == wanted) write_counts(args, item, value);
  }
}

}  // namespace

void Backend::edit_distance(const EditDistanceArgs& args) const {
  const int threads = wavefront_threads(args.longest_reference);
  launch(*this, align_pairs, {args.batch, 1, threads, 2 * threads * sizeof(Edits)}, args);
}

}  // namespace asr::cuda
