"""The transducer loss in plain fp64 torch. It shares nothing with the kernels, and autograd finds its gradient."""

import hashlib
import itertools
import math
from dataclasses import dataclass

import torch

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
IMPOSSIBLE = -1e30  # In place of -inf, whose gradients would be NaN.
_ANSWERS = {}  # A test draws the same problem for each set of kernels, and the oracle takes far longer than they do.


def path_cost(blanks, labels):
    """From (T, U+1) and (T, U) log-probabilities, a column at a time."""
    frames = len(blanks)
    alpha = None
    for u in range(blanks.shape[1]):
        waited = torch.cat([blanks.new_zeros(1), blanks[: frames - 1, u].cumsum(0)])
        alpha = waited if u == 0 else waited + (alpha + labels[:, u - 1] - waited).logcumsumexp(0)
    return -(alpha[-1] + blanks[-1, -1])


def cost_by_enumeration(blanks, labels):
    """The same, by listing every path. It copes with impossible moves."""
    frames, count = labels.shape
    scores = []
    for label_steps in itertools.combinations(range(frames + count - 1), count):
        t, u, score = 0, 0, 0
        for step in range(frames + count):
            score = score + (labels[t, u] if step in label_steps else blanks[t, u])
            t, u = (t, u + 1) if step in label_steps else (t + 1, u)
        scores.append(score)
    return -torch.stack(scores).logsumexp(0)


def costs(logits, targets, frames, counts, blank=0, softmax=True, fastemit=0.0, delay=0.0, solve=path_cost):
    results = []
    for item, (t, u) in enumerate(zip(frames.tolist(), counts.tolist(), strict=True)):
        scores = logits[item, :t, : u + 1].double().clamp(min=IMPOSSIBLE)
        scores = scores.log_softmax(2) if softmax else scores
        labels = scores[:, torch.arange(u), targets[item, :u].long()]
        labels = labels + fastemit * (labels - labels.detach())
        labels = labels + delay * ((t - 1) / 2 - torch.arange(t, dtype=torch.float64))[:, None]
        results.append(solve(scores[..., blank], labels))
    return torch.stack(results)


def constant_logits_cost(frames, labels, vocabulary):
    return (frames + labels) * math.log(vocabulary) - math.log(math.comb(frames + labels - 1, labels))


@dataclass
class Problem:
    logits: torch.Tensor
    targets: torch.Tensor
    frames: torch.Tensor
    counts: torch.Tensor

    @classmethod
    def random(cls, frames, counts, vocabulary, dtype=torch.float32, blank=0, spread=2.0):
        logits = (spread * torch.randn(len(frames), max(frames), max(counts) + 1, vocabulary)).to(dtype)
        targets = (torch.randint(1, vocabulary, (len(frames), max(counts))) + blank) % vocabulary
        return cls(logits, targets, torch.tensor(frames), torch.tensor(counts))

    @property
    def indices(self):
        return self.targets, self.frames, self.counts

    @property
    def valid(self):
        t, u = (torch.arange(size) for size in self.logits.shape[1:3])
        return (t < self.frames[:, None])[:, :, None] & (u <= self.counts[:, None])[:, None]

    def expected(self, weights=1.0, **options):
        """The costs, and the gradient of their weighted sum."""
        key = _as_key([*vars(self).values(), weights, *options.items()])
        if key not in _ANSWERS:
            logits = self.logits.double().clone().requires_grad_()
            result = self._costs(logits, **options)
            _ANSWERS[key] = result.detach(), torch.autograd.grad((result * weights).sum(), logits)[0]
        return tuple(tensor.clone() for tensor in _ANSWERS[key])

    def _costs(self, logits, **options):
        return costs(logits, *self.indices, **options)


def _as_key(values):
    return tuple(
        (x.shape, hashlib.sha256(x.detach().double().numpy().tobytes()).digest()) if torch.is_tensor(x) else x
        for x in values
    )


def relative_error(found, expected):
    return float((found.double().cpu() - expected).norm() / expected.norm())


def assert_costs(found, expected, dtype):
    assert found.dtype == (torch.float64 if dtype == torch.float64 else torch.float32)
    tolerance = 1e-12 if dtype == torch.float64 else 1e-6
    torch.testing.assert_close(found.double().cpu(), expected, rtol=tolerance, atol=tolerance)


def assert_gradient(found, expected, dtype):
    """In half, each value is the rounding of something within fp32's error of the truth."""
    assert found.dtype == dtype
    if dtype.itemsize > 2:
        assert relative_error(found, expected) <= (5e-6 if dtype == torch.float32 else 1e-10)
        return
    slack = 5e-6 * expected.abs() + 1e-6 * expected.abs().amax(-1, keepdim=True).clamp(min=1e-30)
    low, high = ((expected + sign * slack).to(dtype) for sign in (-1, 1))
    assert ((low <= found.cpu()) & (found.cpu() <= high)).all()
    assert relative_error(found, expected) <= relative_error(expected.to(dtype), expected) + 5e-6
