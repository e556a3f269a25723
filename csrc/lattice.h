// The transducer recurrence. Backends choose only the order in which cells are visited.
//
// alpha(t, u) is the log-probability of reaching a cell, and beta(t, u) that of finishing from it.
#pragma once

#include "arithmetic.h"
#include "rnnt.h"

namespace asr {

template <class Real>
struct Lattice {
  Item item;
  Moves<Real>* moves;
  double *alpha, *beta;
  double fastemit_lambda, delay_penalty;

  ASR_INLINE Lattice(const LatticeArgs& args, int64_t index)
      : item(args.items[index]),
        moves(static_cast<Moves<Real>*>(args.moves) + item.first_row),
        alpha(args.alpha + item.first_row),
        beta(args.beta + item.first_row),
        fastemit_lambda(args.fastemit_lambda),
        delay_penalty(args.delay_penalty) {}

  ASR_INLINE int64_t cell(int t, int u) const { return int64_t(t) * item.stride + u; }

  ASR_INLINE double label_bonus(int t) const { return delay_penalty * (0.5 * (item.frames - 1) - t); }

  ASR_INLINE double log_likelihood() const { return item.valid ? beta[0] : double(kNaN); }

  // What to subtract from a path's score. NaN if the cost is not finite, so that the gradient is not finite either.
  ASR_INLINE double normaliser() const { return log_likelihood() + (log_likelihood() - log_likelihood()); }

  // The log-probabilities that a path leaves (t, u) by blank and by label. Needs alpha and beta.
  ASR_INLINE Moves<Real> log_exits(int t, int u, double normaliser) const {
    const int64_t here = cell(t, u);
    const bool last_frame = t + 1 == item.frames, last_column = u + 1 == item.columns;
    double by_blank = -kInfinity, by_label = -kInfinity;
    if (!last_frame) by_blank = moves[here].blank + beta[here + item.stride];
    if (last_frame && last_column) by_blank = moves[here].blank;
    if (!last_column) by_label = moves[here].label + label_bonus(t) + beta[here + 1];
    const double before = alpha[here] - normaliser;
    return {Real(before + by_blank), Real(before + by_label)};
  }

  // FastEmit scales the label's share of the gradient, and leaves the cost alone.
  ASR_INLINE Moves<Real> exits(Moves<Real> log_exits) const {
    return {bounded_exp<Real>(log_exits.blank), bounded_exp<Real>(log_exits.label) * Real(1 + fastemit_lambda)};
  }
};

// Beta is alpha on the mirrored lattice. In a sweep's own coordinates (i, j), which start at its origin, both are
//   value(i, j) = log_add(value(i-1, j) + blank_step(i, j), value(i, j-1) + label_step(i, j) + label_bonus(i)).
template <class Real, bool kBeta>
struct Sweep {
  Lattice<Real> lattice;

  ASR_INLINE int frame(int i) const { return kBeta ? lattice.item.frames - 1 - i : i; }

  ASR_INLINE int64_t cell(int i, int j) const {
    return lattice.cell(frame(i), kBeta ? lattice.item.columns - 1 - j : j);
  }

  ASR_INLINE double& value(int i, int j) const { return (kBeta ? lattice.beta : lattice.alpha)[cell(i, j)]; }

  ASR_INLINE double origin() const { return kBeta ? lattice.moves[cell(0, 0)].blank : 0.0; }

  // For i > 0.
  ASR_INLINE Real blank_step(int i, int j) const { return lattice.moves[cell(kBeta ? i : i - 1, j)].blank; }

  // For j > 0.
  ASR_INLINE Real label_step(int i, int j) const { return lattice.moves[cell(i, kBeta ? j : j - 1)].label; }

  ASR_INLINE double label_bonus(int i) const { return lattice.label_bonus(frame(i)); }
};

}  // namespace asr
