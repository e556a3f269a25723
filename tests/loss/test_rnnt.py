"""What `rnnt_loss` computes, on every set of kernels."""

import math

import pytest
import torch

from asr_app.loss import RNNTLoss, rnnt_loss
from asr_app.native.rnnt import CellIndex, Classes, score_rows
from tests.loss import oracle
from tests.loss.oracle import DTYPES, Problem, assert_costs, assert_gradient

every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def solve(problem, device, weights=1.0, packed=False, blank=0, **options):
    """The costs, and the gradient of their weighted sum in the padded layout."""
    logits = (problem.logits[problem.valid] if packed else problem.logits).to(device, copy=True).requires_grad_()
    indices = (tensor.to(device) for tensor in problem.indices)
    costs = rnnt_loss(logits, *indices, blank, reduction="none", **options).cpu()
    gradient = torch.autograd.grad((costs * weights).sum(), logits)[0].cpu()
    if packed:
        gradient = torch.zeros_like(problem.logits).index_put_((problem.valid,), gradient)
    return costs.detach(), gradient


def assert_solved(found, expected):
    assert_costs(found[0], expected[0], found[1].dtype)
    assert_gradient(found[1], expected[1], found[1].dtype)


def test_the_oracle_equals_the_sum_over_all_paths():
    problem = Problem.random([4, 1, 3], [3, 2, 0], 5, torch.float64)
    torch.testing.assert_close(problem.expected(), problem.expected(solve=oracle.cost_by_enumeration))


@every_dtype
@pytest.mark.parametrize("vocabulary", [2, 7, 16, 29, 130, 500, 1031])
def test_matches_the_oracle(device, dtype, vocabulary):
    problem = Problem.random([7, 4, 5], [3, 4, 1], vocabulary, dtype)
    weights = torch.tensor([0.5, -2.0, 3.0])
    assert_solved(solve(problem, device, weights), problem.expected(weights, solve=oracle.cost_by_enumeration))


@every_dtype
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("softmax", [False, True])
def test_options_combine(device, dtype, packed, inplace, softmax):
    problem = Problem.random([6, 9, 2], [4, 2, 5], 37, dtype, blank=11)
    options = {"fused_log_softmax": softmax, "fastemit_lambda": 0.25, "delay_penalty": 0.1, "inplace": inplace}
    expected = problem.expected(blank=11, softmax=softmax, fastemit=0.25, delay=0.1)
    assert_solved(solve(problem, device, packed=packed, blank=11, **options), expected)


P = [[0.1, 0.6, 0.1, 0.1, 0.1], [0.1, 0.1, 0.6, 0.1, 0.1], [0.1, 0.1, 0.2, 0.8, 0.1]]
Q = [[0.1, 0.6, 0.1, 0.1, 0.1], [0.1, 0.1, 0.2, 0.1, 0.1], [0.7, 0.1, 0.2, 0.1, 0.1]]


@pytest.mark.parametrize(
    ("frames", "blank", "cost"),
    [
        ([P, Q], 0, 4.495666),
        ([P, Q], -1, 5.095667),
        ([P], 0, 4.274245),
        ([P, Q, P], 0, 5.736725),
        ([P[:1]], 0, 1.731429),
    ],
)
def test_gives_the_costs_that_other_implementations_publish(device, frames, blank, cost):
    count = len(frames[0]) - 1
    indices = (torch.tensor([[1, 2]])[:, :count], torch.tensor([len(frames)]), torch.tensor([count]))
    assert rnnt_loss(torch.tensor([frames], device=device), *indices, blank).item() == pytest.approx(cost, abs=2e-6)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("clamp", [-1, 0.05])
def test_agrees_with_torchaudio(device, reduction, clamp):
    torchaudio = pytest.importorskip("torchaudio")
    problem = Problem.random([12, 9], [3, 5], 20, blank=-1)
    results = []
    for function, where in (
        (RNNTLoss(-1, clamp, reduction), device),
        (torchaudio.transforms.RNNTLoss(-1, clamp, reduction), "cpu"),
    ):
        logits = problem.logits.to(where, copy=True).requires_grad_()
        cost = function(logits, *(tensor.int() for tensor in problem.indices))
        (3 * cost).sum().backward()
        results.append((cost.detach().cpu(), logits.grad.cpu()))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@every_dtype
def test_clamp_bounds_the_gradient_before_the_incoming_one_multiplies_it(device, dtype):
    problem = Problem.random([5, 4], [3, 2], 40, dtype)
    costs, gradient = problem.expected()
    assert gradient.max() > 0.0625 > -0.0625 > gradient.min()
    assert_solved(solve(problem, device, 8.0, clamp=0.0625), (costs, 8 * gradient.clamp(-0.0625, 0.0625)))
    assert_solved(solve(problem, device, clamp=0), (costs, gradient))


def test_fp32_keeps_its_digits_on_a_long_utterance(device_for_large_inputs):
    problem = Problem.random([1500], [300], 12, spread=1.0)
    assert_solved(solve(problem, device_for_large_inputs), problem.expected())


def test_fp32_keeps_its_digits_when_logits_are_large(device):
    problem = Problem.random([20], [8], 50)
    problem.logits += 5000
    assert_solved(solve(problem, device), problem.expected())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_half_value_is_read_exactly(device_for_large_inputs, dtype):
    values = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    logits = values.view(1, 1, -1, 1).to(device_for_large_inputs)
    index = torch.zeros(len(values), dtype=torch.int32, device=logits.device)
    read = score_rows(logits, CellIndex(index[:1], index), Classes(1, 0), False).moves[:, 0]
    torch.testing.assert_close(read.cpu(), values.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_gradients_round_as_torch_rounds(device_for_large_inputs, dtype):
    """A lone blank's gradient is minus the incoming one, so any fp32 value can be sent through the rounding."""
    exact = torch.arange(0, 2**15, 61).to(torch.int16).view(dtype).float()
    ties = (exact + (torch.arange(1, 2**15, 61).to(torch.int16).view(dtype)).float()) / 2
    edges = torch.tensor([65504, 65519.9, 65520, 2.0**-25, 2.0**-24, 3 * 2.0**-25, math.inf, math.nan])
    weights = torch.cat([exact, -ties, ties.nextafter(exact), edges])
    weights = weights[~((weights != 0) & (weights.abs() < 2.0**-126))]
    problem = Problem.random([1] * len(weights), [0] * len(weights), 2, dtype)
    gradient = solve(problem, device_for_large_inputs, weights, fused_log_softmax=False)[1]
    torch.testing.assert_close(gradient[:, 0, 0, 0], -weights.to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_changes_nothing(device, dtype):
    problem = Problem.random([6], [3], 30, dtype)
    with torch.autocast(device.type, torch.bfloat16):
        found = solve(problem, device)
    assert_solved(found, problem.expected())


def test_small_gradients_survive_under_a_loss_scale_and_a_true_overflow_stays_infinite(device):
    problem = Problem.random([8], [4], 64, torch.float16, spread=4.0)
    exact = problem.expected()[1]
    scaled = solve(problem, device, 2.0**15)[1]
    rescued = (exact.half() == 0) & (exact.abs() > 2.0**-36)
    assert rescued.any()
    assert (scaled[rescued] != 0).all()
    assert_gradient(scaled, exact * 2**15, torch.float16)
    assert solve(problem, device, 2.0**20)[1].isinf().any()


@pytest.mark.parametrize("count", [511, 512, 1023, 1024, 1025, 3000])
def test_targets_may_be_of_any_length(device_for_large_inputs, count):
    problem = Problem.random([3], [count], 4)
    assert_solved(solve(problem, device_for_large_inputs), problem.expected())


@pytest.mark.parametrize("packed", [False, True])
def test_a_batch_may_exceed_a_block_of_threads(device_for_large_inputs, packed):
    problem = Problem.random(torch.randint(1, 4, (1025,)).tolist(), torch.randint(0, 3, (1025,)).tolist(), 4)
    assert_solved(solve(problem, device_for_large_inputs, packed=packed), problem.expected())


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("frames", "counts"),
    [([1], [3]), ([4, 3], [0, 2]), ([3, 1], [0, 0]), ([2, 3], [9, 7]), ([63, 64, 65, 130], [40, 3, 70, 2])],
)
def test_lattices_may_have_any_shape(device, frames, counts, packed):
    problem = Problem.random(frames, counts, 6)
    assert_solved(solve(problem, device, packed=packed), problem.expected())


@pytest.mark.parametrize("inplace", [False, True])
def test_padding_is_never_read_and_gets_no_gradient(device, inplace):
    problem = Problem.random([9, 9], [6, 6], 21)
    problem.frames, problem.counts = torch.tensor([5, 3]), torch.tensor([2, 4])
    expected = problem.expected()
    problem.logits[~problem.valid] = math.nan
    problem.targets[0, 2:] = -1
    problem.targets = problem.targets[:, :5]
    found = solve(problem, device, inplace=inplace)
    assert_solved(found, expected)
    assert not found[1][~problem.valid].any()


@every_dtype
@pytest.mark.parametrize("inplace", [False, True])
def test_memory_layout_does_not_matter(device, dtype, inplace):
    problem = Problem.random([5, 4], [3, 2], 45, dtype)
    logits = problem.logits.to(device)
    misaligned = torch.cat([logits.new_zeros(1), logits.flatten()])[1:].view(logits.shape)
    for view in (misaligned, logits.transpose(1, 3).contiguous().transpose(1, 3)):
        strided = [tensor.repeat_interleave(2, -1).to(device)[..., ::2] for tensor in problem.indices]
        costs = rnnt_loss(view.requires_grad_(), *strided, 0, reduction="none", inplace=inplace)
        assert_solved((costs.detach(), torch.autograd.grad(costs.sum(), view)[0]), problem.expected())


@pytest.mark.parametrize("integer", [torch.uint8, torch.int16, torch.int32, torch.int64], ids=str)
def test_indices_may_be_any_integers_and_on_the_cpu(device, integer):
    problem = Problem.random([5, 4], [3, 2], 9)
    costs = rnnt_loss(problem.logits.to(device), *(tensor.to(integer) for tensor in problem.indices), 0, -1, "none")
    assert_costs(costs, problem.expected()[0], torch.float32)


def test_backward_can_run_twice_and_changes_no_input(device):
    problem = Problem.random([5, 4], [3, 2], 19)
    logits = problem.logits.to(device, copy=True).requires_grad_()
    costs = rnnt_loss(logits, *problem.indices, 0, reduction="none")
    for weights in (torch.tensor([1.0, 0.0]), torch.tensor([-0.5, 7.0])):
        gradient = torch.autograd.grad(costs, logits, weights.to(device), retain_graph=True)[0]
        assert_gradient(gradient, problem.expected(weights)[1], torch.float32)
    assert torch.equal(logits.detach().cpu(), problem.logits)


@every_dtype
def test_masked_classes_leave_the_cost_finite_where_a_path_remains(device, dtype):
    problem = Problem.random([4, 3], [2, 2], 40, dtype)
    problem.targets = problem.targets % 3 + 35
    problem.logits[..., 1:35] = -math.inf
    problem.logits[0, 0, 0, 0] = problem.logits[1, 1, 1, problem.targets[1, 1]] = -math.inf
    assert_solved(solve(problem, device), problem.expected(solve=oracle.cost_by_enumeration))


def test_a_cell_with_every_class_masked_is_one_that_no_path_crosses(device):
    problem = Problem.random([3], [2], 20)
    problem.logits[0, 1, 1, [0, problem.targets[0, 1]]] = -math.inf
    expected = problem.expected(solve=oracle.cost_by_enumeration)
    problem.logits[0, 1, 1] = -math.inf
    assert_solved(solve(problem, device), expected)


@every_dtype
@pytest.mark.parametrize("place", [(0, 0, 0), (3, 0, 17), (0, 2, 36), (3, 2, 5)])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_bad_logit_spoils_its_own_item_and_no_other(device, dtype, place, value):
    problem = Problem.random([4, 4], [2, 2], 37, dtype)
    expected = problem.expected()
    problem.logits[0][place] = value
    costs, gradient = solve(problem, device, clamp=10)
    assert costs[0].isnan()
    assert gradient[0].isnan().all()
    assert_solved((costs[1], gradient[1]), (expected[0][1], expected[1][1]))


@pytest.mark.parametrize("softmax", [False, True])
def test_with_no_path_the_cost_is_infinite_and_a_scaler_can_see_it(device, softmax):
    problem = Problem.random([3], [2], 8)
    problem.logits[..., 0] = -math.inf
    costs, gradient = solve(problem, device, fused_log_softmax=softmax)
    assert costs.item() == math.inf
    assert gradient[..., 0].isnan().all()


@every_dtype
def test_the_bits_do_not_depend_on_the_run_or_the_threads(device, dtype):
    problem, threads = Problem.random([70, 31, 55], [9, 12, 3], 53, dtype), torch.get_num_threads()
    results = []
    try:
        for count in (1, 1, 3):
            torch.set_num_threads(count)
            results.append(solve(problem, device))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def test_constant_logits_give_the_closed_form(device):
    cost = rnnt_loss(
        torch.ones(1, 40, 13, 300, device=device).half(), torch.ones(1, 12).int(), *torch.tensor([[40], [12]])
    )
    assert cost.item() == pytest.approx(oracle.constant_logits_cost(40, 12, 300), rel=1e-6)


@pytest.mark.slow
def test_offsets_go_past_two_to_the_31(device_for_large_inputs):
    batch, frames, count, vocabulary = 33, 256, 63, 4096
    logits = torch.zeros(batch, frames, count + 1, vocabulary, dtype=torch.float16, device=device_for_large_inputs)
    lengths = (torch.full((batch,), size) for size in (frames, count))
    costs = rnnt_loss(logits.requires_grad_(), torch.ones(batch, count).int(), *lengths, 0, -1, "none", inplace=True)
    assert costs.tolist() == pytest.approx([2497.956] * batch, abs=1e-3)
    gradient = torch.autograd.grad(costs.sum(), logits)[0]
    assert torch.equal(gradient[-1], gradient[0])
    assert gradient[-1, ..., 0].double().sum().item() == pytest.approx((frames + count) / vocabulary - frames, rel=1e-3)
