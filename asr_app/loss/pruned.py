"""The pruned loss (Kuang et al. 2022, "Pruned RNN-T for fast, memory-efficient ASR training")."""

from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from asr_app.loss.arguments import check_joiner, check_options, check_shapes, check_values, resolve_blank
from asr_app.loss.joiner import SKIP_BELOW, checked_joiner_costs
from asr_app.loss.joiner_ops import SKIP_NOTHING
from asr_app.loss.ops import reduce_costs, rnnt_costs
from asr_app.native.backend import FLOAT_DTYPES, as_indices
from asr_app.native.devices import kernel_device, within_reach
from asr_app.native.operators import without_tangent
from asr_app.native.rnnt import Arcs, real_dtype

# The simple joiner's normaliser is a product of exponentials, which underflows when the two sides favour different
# classes. fp32 is exact down to the first of these, 46 nats of disagreement, with room for a scaled gradient. fp64 is
# exact to over 600 nats, and the second keeps it finite after that.
_SMALLEST_FP32_PRODUCT, _SMALLEST_PRODUCT = 1e-20, 1e-280


class PrunedLoss(NamedTuple):
    simple: Tensor
    pruned: Tensor


def pruned_rnnt_loss(
    encoder_out: Tensor,
    predictor_out: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    simple_encoder_logits: Tensor,
    simple_predictor_logits: Tensor,
    targets: Tensor,
    encoder_lengths: Tensor,
    target_lengths: Tensor,
    *,
    blank: int,
    prune_range: int = 5,
    activation: str = "tanh",
    reduction: str = "mean",
    lm_only_scale: float = 0.0,
    am_only_scale: float = 0.0,
    delay_penalty: float = 0.0,
) -> PrunedLoss:
    """A simple joiner, which only adds logits, picks a band of cells. The real joiner runs only there.

    Train on a weighted sum of both results. Arguments not listed here are as in `joiner_rnnt_loss`.

    Args:
        simple_encoder_logits: (B, T, V), in any floating-point dtype. The simple loss is fp32 or better.
        simple_predictor_logits: (B, U+1, V).
        prune_range: Cells kept in each frame. An item's band widens where U > T * (prune_range - 1), so that a path
            always fits.
        lm_only_scale: The share of the simple log-probabilities that comes from the predictor's logits alone.
        am_only_scale: The share from the encoder's logits, under the utterance's mean predictor distribution.

    Returns:
        The simple joiner's cost, and the real joiner's over the band's paths, which is never below the exact cost.
    """
    shape = check_joiner(encoder_out, predictor_out, weight, bias, activation)
    check_shapes(shape, targets, encoder_lengths, target_lengths, "encoder_lengths")
    check_options(reduction, 0.0, delay_penalty)
    _check_simple("simple_encoder_logits", simple_encoder_logits, (*shape[:2], shape[3]), weight.device)
    _check_simple("simple_predictor_logits", simple_predictor_logits, (shape[0], *shape[2:]), weight.device)
    if prune_range < 2:
        raise ValueError(f"prune_range must be at least 2, not {prune_range}")
    if not (lm_only_scale >= 0 and am_only_scale >= 0 and lm_only_scale + am_only_scale <= 1):
        raise ValueError(
            f"lm_only_scale ({lm_only_scale}) and am_only_scale ({am_only_scale}) must be shares that sum to at most 1"
        )
    blank, device = resolve_blank(blank, shape[3]), kernel_device(weight.device)
    targets, *lengths = within_reach(device, targets, encoder_lengths, target_lengths)
    if not torch.compiler.is_compiling():  # The ops check again, but the first would speak of its own two classes.
        check_values(torch.Size(shape), targets, lengths[0], lengths[1], blank, "encoder_lengths")
    with nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False):
        sides = (simple_encoder_logits.to(device), simple_predictor_logits.to(device))
        moves = _simple_moves(*sides, targets, lengths, blank, lm_only_scale, am_only_scale)
    # To `rnnt_costs`, this is a vocabulary of two: the blank, and a label that is always 1.
    ones = torch.ones(targets.shape, dtype=torch.int64, device=device)
    arcs = Arcs([], delay_penalty=delay_penalty)
    simple, *_, exits, _ = rnnt_costs(without_tangent(moves), ones, lengths[0], lengths[1], 0, False, -1.0, *arcs)
    if not delay_penalty:  # The normaliser's rounding can lift a certain path's probability a little over one.
        simple = simple - simple.detach().clamp(max=0)
    pruned = checked_joiner_costs(
        (encoder_out, predictor_out, weight, bias),
        (targets, lengths[0], lengths[1]),
        blank,
        activation,
        # A GPU computes the narrow band whole sooner than the host could learn which cells to skip.
        SKIP_BELOW if device.type == "cpu" else SKIP_NOTHING,
        arcs,
        exits.view(moves.shape),
        prune_range,
    )
    simple = simple.to(weight.device).masked_fill(pruned.isnan(), torch.nan)
    return PrunedLoss(reduce_costs(simple, reduction), reduce_costs(pruned, reduction))


def _check_simple(name: str, logits: Tensor, shape: tuple[int, ...], device: torch.device) -> None:
    if logits.dtype not in FLOAT_DTYPES:
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, not {logits.dtype}")
    if logits.shape != shape or logits.device != device:
        raise ValueError(f"{name} must have shape {shape} on {device}, not {tuple(logits.shape)} on {logits.device}")


def _simple_moves(
    am: Tensor, lm: Tensor, targets: Tensor, lengths: list[Tensor], blank: int, lm_scale: float, am_scale: float
) -> Tensor:
    """(B, T, U+1, 2): the blank's and the label's log-probabilities under the logits am[t] + lm[u]."""
    (_, frames, vocabulary), columns, device = am.shape, lm.shape[1], am.device
    frame_lengths, target_lengths = (as_indices(tensor, device)[:, None] for tensor in lengths)
    t, u = torch.arange(frames, device=device), torch.arange(columns, device=device)
    real = real_dtype(torch.promote_types(am.dtype, lm.dtype))
    am = am.masked_fill((t >= frame_lengths)[..., None], 0).to(real)
    lm = lm.masked_fill((u > target_lengths)[..., None], 0).to(real)
    am, lm = (side - side.detach().amax(2, keepdim=True) for side in (am, lm))
    labels = torch.nn.functional.pad(as_indices(targets, device), (0, columns - targets.shape[1]))
    # A bad label is reported elsewhere; here it only has to stay in bounds.
    classes = torch.stack([torch.full_like(labels, blank), labels.clamp(0, vocabulary - 1)], dim=2)

    def pick(of_frames: Tensor) -> Tensor:
        chosen = of_frames.gather(2, classes[:, None, :, 1].expand(-1, frames, -1))
        return torch.stack([of_frames[..., blank, None].expand_as(chosen), chosen], dim=3)

    normaliser = _normaliser(am, lm)
    parts = [(1 - lm_scale - am_scale, pick(am) + lm.gather(2, classes)[:, None] - normaliser[..., None])]
    if lm_scale:
        parts.append((lm_scale, lm.log_softmax(2).gather(2, classes)[:, None]))
    if am_scale:
        unigram = (lm.softmax(2) * (u <= target_lengths)[..., None]).sum(1, keepdim=True)
        parts.append((am_scale, pick((am + unigram.clamp(min=1e-30).log()).log_softmax(2))))
    moves = parts[0][1]
    if len(parts) > 1:
        moves = sum((scale * part for scale, part in parts if scale), torch.zeros_like(moves))
    return moves


def _normaliser(am: Tensor, lm: Tensor) -> Tensor:
    """(B, T, U+1): the log-sum-exp of am[t] + lm[u], whose rows each peak at 0.

    Most cards multiply fp64 matrices 30 to 60 times slower, so fp32 comes first. The host waits here, to learn whether
    that was enough, which a compiled graph cannot ask.
    """
    if am.dtype == torch.float32 and not (am.is_meta or torch.compiler.is_compiling()):
        product = torch.bmm(am.exp(), lm.exp().mT)
        if product.amin() >= _SMALLEST_FP32_PRODUCT:
            return product.log()
    return torch.bmm(am.double().exp(), lm.double().exp().mT).clamp(min=_SMALLEST_PRODUCT).log().to(am.dtype)
