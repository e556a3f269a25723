"""The transducer loss on a joiner's logits."""

import torch
from torch import Tensor, nn

from asr_app.loss.arguments import check_options
from asr_app.loss.ops import loss_of_logits
from asr_app.native.operators import composite
from asr_app.native.rnnt import Arcs


def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = -1,
    clamp: float = -1,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
    *,
    fastemit_lambda: float = 0.0,
    delay_penalty: float = 0.0,
    inplace: bool = False,
) -> Tensor:
    """The RNN-T loss (Graves 2012). The positional arguments and their defaults are torchaudio's.

    Args:
        logits: fp16, bf16, fp32 or fp64, read as they are. Padded (B, T, U+1, V), or packed
            (sum of T_i * (U_i+1), V) and ordered by utterance, then t, then u. Padding is never read.
        targets: (B, U) labels, of any integer dtype.
        logit_lengths: (B,) frames of each item, at least 1.
        target_lengths: (B,) labels of each item, which may be 0.
        blank: The blank's id. A negative one counts from the end.
        clamp: If positive, bounds each item's gradient before the incoming gradient multiplies it.
        reduction: "none", "sum", or "mean" over items.
        fused_log_softmax: False if `logits` are log-probabilities already.
        fastemit_lambda: Multiplies the labels' share of the gradient by 1 + lambda. The cost is unchanged.
        delay_penalty: Adds lambda * ((T-1)/2 - t) to each label's log-probability, and so changes the cost.
        inplace: Backward overwrites `logits` with their gradient, so it can run only once. This has no effect
            under `torch.compile` or another tracer, or where hooks save tensors, as `checkpoint`'s do.

    Returns:
        The cost, on the logits' device: fp64 for fp64 logits, and fp32 otherwise.

    Raises:
        TypeError: A tensor has the wrong dtype.
        ValueError: A shape, option, length or label is wrong. The message names the item. Lengths and labels that
            are on a GPU are not read by the host: a bad one makes its item's cost NaN, and in the packed layout a bad
            length makes every cost NaN.
    """
    indices = (targets, logit_lengths, target_lengths)
    arcs = Arcs([], fastemit_lambda, delay_penalty)
    return loss_of_logits(logits, indices, blank, fused_log_softmax, clamp, arcs, reduction, inplace)


def rnnt_loss_by_position(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = -1,
    clamp: float = -1.0,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
    fastemit_lambda: float = 0.0,
    delay_penalty: float = 0.0,
    inplace: bool = False,
) -> Tensor:
    """What TorchScript compiles in place of `rnnt_loss`, as it takes no keyword-only arguments. It is also an op."""
    positional = (logits, targets, logit_lengths, target_lengths, blank, clamp, reduction, fused_log_softmax)
    if torch.jit.is_scripting():
        return torch.ops.asr_app.rnnt_loss_by_position(*positional, fastemit_lambda, delay_penalty)
    else:
        return rnnt_loss(*positional, fastemit_lambda=fastemit_lambda, delay_penalty=delay_penalty)


composite(rnnt_loss_by_position)
vars(rnnt_loss)["__prepare_scriptable__"] = lambda: rnnt_loss_by_position


class RNNTLoss(nn.Module):
    """`rnnt_loss` as a module, with its options given once."""

    def __init__(
        self,
        blank: int = -1,
        clamp: float = -1.0,
        reduction: str = "mean",
        fused_log_softmax: bool = True,
        *,
        fastemit_lambda: float = 0.0,
        delay_penalty: float = 0.0,
        inplace: bool = False,
    ) -> None:
        super().__init__()
        check_options(reduction, fastemit_lambda, delay_penalty)
        self.blank = blank
        self.clamp = float(clamp)
        self.reduction = reduction
        self.fused_log_softmax = fused_log_softmax
        self.fastemit_lambda = float(fastemit_lambda)
        self.delay_penalty = float(delay_penalty)
        self.inplace = inplace

    def forward(self, logits: Tensor, targets: Tensor, logit_lengths: Tensor, target_lengths: Tensor) -> Tensor:
        tensors = (logits, targets, logit_lengths, target_lengths)
        options = (self.blank, self.clamp, self.reduction, self.fused_log_softmax)
        return rnnt_loss(
            *tensors,
            *options,
            fastemit_lambda=self.fastemit_lambda,
            delay_penalty=self.delay_penalty,
            inplace=self.inplace,
        )
