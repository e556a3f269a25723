import pytest
import torch

from asr_app.compat import warp_rnnt
from tests.loss.oracle import DTYPES, Problem, assert_costs, assert_gradient


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("compact", [False, True])
def test_costs_and_gradients_are_those_of_log_probabilities(device, dtype, compact):
    problem = Problem.random([8, 4, 2], [3, 0, 4], 9)
    problem.logits = problem.logits.log_softmax(3).to(dtype)
    costs, gradient = problem.expected(1 / problem.frames.double(), softmax=False, fastemit=0.5)
    log_probs, labels = problem.logits, problem.targets.int()
    if compact:
        log_probs, gradient = log_probs[problem.valid], gradient[problem.valid]
        labels = labels[torch.arange(4) < problem.counts[:, None]]
    log_probs = log_probs.to(device).requires_grad_()
    indices = (tensor.to(device, torch.int32) for tensor in (labels, problem.frames, problem.counts))
    found = warp_rnnt.rnnt_loss(log_probs, *indices, True, None, 0, True, 0.5, compact)
    assert_costs(found.detach(), costs / problem.frames, dtype)
    assert_gradient(torch.autograd.grad(found.sum(), log_probs)[0], gradient, dtype)


def test_defaults_and_reductions():
    problem = Problem.random([8, 4], [3, 2], 9, torch.float64)
    costs = problem.expected(softmax=False)[0]
    torch.testing.assert_close(warp_rnnt.rnnt_loss(problem.logits, *problem.indices), costs)
    for name in ("mean", "sum"):
        torch.testing.assert_close(
            warp_rnnt.rnnt_loss(problem.logits, *problem.indices, reduction=name), getattr(costs, name)()
        )


def test_mistakes_are_named():
    problem = Problem.random([8, 4], [3, 2], 9)
    with pytest.raises(ValueError, match="with compact=True"):
        warp_rnnt.rnnt_loss(problem.logits, *problem.indices, compact=True)
    with pytest.raises(ValueError, match="must split the 6 labels"):
        warp_rnnt.rnnt_loss(
            problem.logits[problem.valid], problem.targets.flatten(), *problem.indices[1:], compact=True
        )
