"""Inputs for the losses that include the joiner, and the plain joiner to compare them with."""

import torch

from tests.loss.oracle import Problem, relative_error


def random_joiner(frames, counts, width, vocabulary, dtype=torch.float32):
    """Returns (encoder_out, predictor_out, weight, bias) and (targets, encoder_lengths, target_lengths)."""
    batch = len(frames)
    shapes = [(batch, max(frames), width), (batch, max(counts) + 1, width), (vocabulary, width), (vocabulary,)]
    inputs = [torch.randn(shape) for shape in shapes]
    inputs[2] *= 2 / width**0.5
    return [tensor.to(dtype) for tensor in inputs], Problem.random(frames, counts, vocabulary).indices


def plain_logits(encoder_out, predictor_out, weight, bias, activation="tanh"):
    hidden = getattr(torch, activation)(encoder_out[:, :, None] + predictor_out[:, None])
    return torch.nn.functional.linear(hidden, weight, bias)


def differentiate(function, inputs, to=None):
    """The (B,) costs of `function`, and the gradients of an unevenly weighted sum of them."""
    inputs = [tensor.to(to, copy=True).requires_grad_() for tensor in inputs]
    costs = function(*inputs)
    weights = torch.linspace(2, -1, len(costs), device=costs.device)
    gradients = torch.autograd.grad((costs * weights).sum(), inputs, materialize_grads=True)
    return [tensor.detach().cpu() for tensor in (costs, *gradients)]


def assert_near(found, expected, dtype):
    """In half, the hidden layer, the logits, their gradient and the products each round once."""
    limit = {torch.float64: 1e-11, torch.float32: 1e-5}.get(dtype) or 4 * torch.finfo(dtype).eps
    assert found[0].dtype == (torch.float64 if dtype == torch.float64 else torch.float32)
    for result, truth in zip(found, expected, strict=True):
        assert relative_error(result, truth) <= limit if truth.any() else not result.any()
