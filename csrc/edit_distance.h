// Levenshtein alignment counts: the arguments and the recurrence that every backend shares.
#pragma once

#include "arithmetic.h"

namespace asr {

// The best alignment of two prefixes. Insertions and deletions follow from these and the prefixes' lengths.
struct alignas(8) Edits {
  int32_t errors, substitutions;
};

// Sequence i is tokens[starts[i] : starts[i] + lengths[i]].
struct EditDistanceArgs {
  const int64_t *hypotheses, *hypothesis_starts, *hypothesis_lengths;
  const int64_t *references, *reference_starts, *reference_lengths;
  int64_t batch, longest_hypothesis, longest_reference;
  Edits* scratch;   // (batch, longest_hypothesis + 1)
  int64_t* counts;  // out: (batch, 3) insertions, deletions, substitutions
};

// Ties go to an insertion, then a deletion, which is how Kaldi splits its errors.
ASR_INLINE Edits extend(Edits before_both, Edits before_insertion, Edits before_deletion, bool differ) {
  const Edits pair{before_both.errors + differ, before_both.substitutions + differ};
  Edits gap = before_deletion.errors < before_insertion.errors ? before_deletion : before_insertion;
  gap.errors += 1;
  return pair.errors < gap.errors ? pair : gap;
}

ASR_INLINE void write_counts(const EditDistanceArgs& args, int64_t item, Edits edits) {
  const int64_t gaps = edits.errors - edits.substitutions;
  const int64_t surplus = args.hypothesis_lengths[item] - args.reference_lengths[item];
  args.counts[3 * item] = (gaps + surplus) / 2;
  args.counts[3 * item + 1] = (gaps - surplus) / 2;
  args.counts[3 * item + 2] = edits.substitutions;
}

}  // namespace asr
