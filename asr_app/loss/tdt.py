"""The token-and-duration transducer's loss (Xu et al. 2023), on logits and fused with the joiner."""

from collections.abc import Sequence

from torch import Tensor

from asr_app.loss.arguments import resolve_durations
from asr_app.loss.joiner import SKIP_BELOW, exact_loss
from asr_app.loss.ops import loss_of_logits
from asr_app.native.rnnt import Arcs


def tdt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    *,
    durations: Sequence[int],
    blank: int = -1,
    sigma: float = 0.0,
    reduction: str = "mean",
    inplace: bool = False,
) -> Tensor:
    """The TDT loss, in which each token also says how many frames it takes. Other arguments are as in `rnnt_loss`.

    A blank takes at least one frame, and a path ends with a blank that lands exactly on T. An item that the durations
    leave no path costs infinity, and its gradient is zero.

    Args:
        logits: (B, T, U+1, V + len(durations)), or packed. The tokens and the durations each have their own softmax.
        durations: The frames that each of the last logits stands for: distinct, not negative, and not all 0.
        blank: The blank's id among the first V. A negative one counts from V.
        sigma: Is taken from every token's log-probability, which favours paths of few, long steps.
    """
    arcs = Arcs(resolve_durations(durations), sigma=sigma)
    return loss_of_logits(logits, (targets, logit_lengths, target_lengths), blank, True, -1.0, arcs, reduction, inplace)


def joiner_tdt_loss(
    encoder_out: Tensor,
    predictor_out: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    encoder_lengths: Tensor,
    target_lengths: Tensor,
    *,
    durations: Sequence[int],
    blank: int,
    activation: str = "tanh",
    sigma: float = 0.0,
    reduction: str = "mean",
    skip_below: float = SKIP_BELOW,
) -> Tensor:
    """`tdt_loss` of the logits that `joiner_rnnt_loss` would make. `weight` and `bias` have V + len(durations) rows."""
    joiner = (encoder_out, predictor_out, weight, bias)
    indices = (targets, encoder_lengths, target_lengths)
    arcs = Arcs(resolve_durations(durations), sigma=sigma)
    return exact_loss(joiner, indices, blank, activation, reduction, skip_below, arcs)
