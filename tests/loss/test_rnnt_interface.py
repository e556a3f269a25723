"""How `rnnt_loss` treats bad input, and how it fits into torch."""

import pytest
import torch

from asr_app.loss import RNNTLoss, rnnt_loss
from asr_app.loss.ops import rnnt_costs, rnnt_gradient
from tests.loss.oracle import DTYPES, Problem, assert_costs, assert_gradient

FAULTS = [
    ("frames", 0, "item 1: logit_lengths is 0"),
    ("frames", 10**6, "item 1: logit_lengths is 1000000"),
    ("frames", 2**32 + 2, "item 1: logit_lengths"),
    ("counts", -1, "item 1: target_lengths is -1"),
    ("counts", 4, "item 1: target_lengths is 4"),
    ("targets", 0, "item 1: label 0 is 0"),
    ("targets", 9, "item 1: label 0 is 9"),
    ("targets", -3, "item 1: label 0 is -3"),
    ("targets", 2**32 + 1, "item 1: label 0"),
]


def spoil(field, value, packed):
    problem = Problem.random([5, 4, 3], [3, 2, 1], 9)
    expected, valid = problem.expected(), problem.valid
    getattr(problem, field)[1] = value
    return problem.logits[valid] if packed else problem.logits, problem.indices, expected


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("field", "value", "message"), FAULTS)
def test_a_bad_length_or_label_is_an_error_that_names_the_item(real_device, field, value, message, packed):
    logits, indices, _ = spoil(field, value, packed)
    with pytest.raises(ValueError, match=message):
        rnnt_loss(logits.to(real_device), *indices, 0)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("field", "value"), [fault[:2] for fault in FAULTS])
def test_a_fault_that_only_the_device_can_see_gives_nan(unreadable_device, field, value, packed):
    logits, indices, expected = spoil(field, value, packed)
    logits = logits.to(unreadable_device).requires_grad_()
    costs = rnnt_loss(logits, *(tensor.to(unreadable_device) for tensor in indices), 0, reduction="none")
    gradient = torch.autograd.grad(costs.sum(), logits)[0]
    if packed and field != "targets":
        assert costs.isnan().all()
        assert gradient.isnan().all()
        return
    assert costs[1].isnan()
    assert_costs(costs.detach()[[0, 2]], expected[0][[0, 2]], torch.float32)
    if not packed:
        assert gradient[1].isnan().all()
        assert_gradient(gradient[[0, 2]], expected[1][[0, 2]], torch.float32)


def test_packed_rows_that_do_not_add_up_give_nan_on_the_device(unreadable_device):
    problem = Problem.random([5, 4], [3, 2], 9)
    tensors = (problem.logits[problem.valid][:-1], *problem.indices)
    assert rnnt_loss(*(tensor.to(unreadable_device) for tensor in tensors), 0, reduction="none").isnan().all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"logits": torch.zeros(2, 5, 4, 9).long()}, TypeError, "logits must be float16"),
        ({"logits": torch.zeros(5, 4, 9)}, ValueError, "logits must have shape"),
        ({"logits": torch.zeros(31, 9)}, ValueError, "31 rows, but .* is 32"),
        ({"logits": torch.zeros(2, 0, 4, 9)}, ValueError, "empty"),
        ({"targets": torch.ones(2, 3)}, TypeError, "targets must have an integer dtype"),
        ({"targets": torch.ones(3, 3).int()}, ValueError, "targets has 3 items"),
        ({"logit_lengths": [5, 4]}, TypeError, "logit_lengths must be an integer tensor"),
        ({"blank": 9}, ValueError, "blank is 9"),
        ({"reduction": "average"}, ValueError, "reduction must be"),
        ({"fastemit_lambda": -1.0}, ValueError, "fastemit_lambda"),
        ({"delay_penalty": float("nan")}, ValueError, "delay_penalty"),
    ],
)
def test_other_mistakes_are_named(change, error, message):
    names = ("logits", "targets", "logit_lengths", "target_lengths")
    arguments = dict(zip(names, vars(Problem.random([5, 4], [3, 2], 9)).values(), strict=True))
    with pytest.raises(error, match=message):
        rnnt_loss(**arguments | {"blank": 0} | change)


def test_inplace_puts_the_gradient_in_the_logits_memory_and_refuses_a_second_backward(device):
    problem = Problem.random([5], [3], 9)
    logits = problem.logits.to(device).requires_grad_() * 1
    cost = RNNTLoss(0, inplace=True)(logits, *problem.indices)
    assert torch.equal(logits.detach().cpu(), problem.logits)
    assert torch.autograd.grad(cost, logits, retain_graph=True)[0].data_ptr() == logits.data_ptr()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        cost.backward()


def test_inplace_refuses_logits_that_another_node_needs():
    problem = Problem.random([5], [3], 9)
    logits = problem.logits.requires_grad_().tanh()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        rnnt_loss(logits, *problem.indices, 0, inplace=True).backward()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("inplace", [False, True])
def test_nothing_as_large_as_the_logits_is_allocated_but_the_gradient(dtype, inplace):
    problem = Problem.random([30, 30], [9, 9], 400, dtype)
    logits, cells = problem.logits.requires_grad_(), 2 * 30 * 10
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        torch.autograd.grad(rnnt_loss(logits, *problem.indices, 0, inplace=inplace), logits)
    allocated = sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())
    assert 0 < allocated - (0 if inplace else logits.nbytes) <= 40 * cells


@pytest.mark.parametrize("softmax", [False, True])
def test_gradcheck(real_device, softmax):
    problem = Problem.random([4, 3], [2, 3], 5, torch.float64)

    def loss(logits):
        return rnnt_loss(logits, *problem.indices, 0, -1, "none", softmax, delay_penalty=0.2)

    assert torch.autograd.gradcheck(loss, problem.logits.to(real_device).requires_grad_())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("packed", "durations"), [(False, []), (True, [0, 1])])
def test_opcheck(real_device, dtype, packed, durations):
    problem = Problem.random([4, 3], [2, 3], 5, dtype)
    logits = (problem.logits[problem.valid] if packed else problem.logits).to(real_device)
    logits = torch.nn.functional.pad(logits, (0, len(durations)))
    arguments = (*problem.indices, 0, True, -1.0, durations, 0.1, 0.1, 0.1)
    costs, *kept = rnnt_costs(logits, *arguments)
    results = [torch.library.opcheck(rnnt_costs, (logits.clone().requires_grad_(), *arguments))]
    results.append(
        torch.library.opcheck(rnnt_gradient, ([logits.clone()], kept, torch.ones_like(costs), 0, True, -1.0))
    )
    assert {outcome for result in results for outcome in result.values()} == {"SUCCESS"}


@pytest.mark.parametrize(("backend", "inplace"), [("inductor", False), ("aot_eager", True)])
def test_compiles_as_one_graph_for_changing_shapes(real_device, backend, inplace):
    torch.compiler.reset()
    compiled = torch.compile(RNNTLoss(0, reduction="none", inplace=inplace), fullgraph=True, backend=backend)
    for frames in ([5, 4], [7, 3, 6]):
        problem = Problem.random(frames, [frame // 2 for frame in frames], 11, torch.bfloat16)
        logits, expected = problem.logits.to(real_device).requires_grad_(), problem.expected()
        costs = compiled(logits, *problem.indices)
        assert_costs(costs.detach(), expected[0].detach(), torch.bfloat16)
        assert_gradient(torch.autograd.grad(costs.sum(), logits)[0], expected[1], torch.bfloat16)
