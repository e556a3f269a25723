// The joiner's elementwise ends, on a tile of cells. The matrix products between them are torch's.
//
//   join    hidden = activation(encoder_out[frame] + predictor_out[position])
//   spread  adds hidden_gradient * activation'(hidden) to the gradients of those two rows, in a fixed order
//
// A tile's cells are sorted by frame, then by position, and none repeats.
#pragma once

#include "arithmetic.h"
#include "dtype.h"

namespace asr {

struct JoinArgs {
  DType dtype;
  const int32_t *frames, *positions;  // (cells)
  int64_t cells, width;
  bool relu;                  // If false, tanh.
  const void* encoder_out;    // (batch * max_frames, width)
  const void* predictor_out;  // (batch * columns, width)
  void* hidden;               // out: (cells, width)
};

struct SpreadArgs {
  DType dtype;
  const int32_t *frames, *positions;
  int64_t cells, width;
  bool relu;
  int64_t batch, max_frames, columns;
  const void *hidden, *hidden_gradient;         // (cells, width)
  void *encoder_gradient, *predictor_gradient;  // in and out, as RealOf<dtype>
};

// X is Real or a vector of it. NaN stays NaN. tanh's error is absolute: about one unit in the last place of 1.
template <class Real, class X = Real, class XBits = typename Format<Real>::Bits>
ASR_INLINE X activate(X x, bool relu) {
  if (relu) return x < 0 ? X{} : x;
  const X decay = bounded_exp<Real, X, XBits>((x < 0 ? x : -x) * 2);
  const X size = (1 - decay) / (1 + decay);
  return x < 0 ? -size : size;
}

template <class X>
ASR_INLINE X through_activation(X gradient, X hidden, bool relu) {
  return gradient * (relu ? (hidden > 0 ? X{} + 1 : X{}) : 1 - hidden * hidden);
}

}  // namespace asr
