"""The losses under torch's hooks, transforms and tracers: the true result or an exception, and never a wrong one."""

import io
import subprocess
import sys

import pytest
import torch
from torch.autograd import forward_ad
from torch.autograd.graph import save_on_cpu
from torch.utils.checkpoint import checkpoint

from asr_app.loss import RNNTLoss, joiner_rnnt_loss, joiner_tdt_loss, pruned_rnnt_loss, rnnt_loss, tdt_loss
from tests.loss.joiners import random_joiner
from tests.loss.oracle import DTYPES, Problem, assert_costs, assert_gradient
from tests.loss.tdt_oracle import TdtProblem

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


def saved_on_cpu(function, *arguments):
    with save_on_cpu():
        return function(*arguments)


HOOKS = {
    "checkpoint": lambda *x: checkpoint(*x, use_reentrant=False),
    "reentrant": lambda *x: checkpoint(*x, use_reentrant=True),
    "save_on_cpu": saved_on_cpu,
}


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("covers", ["both", "softmax", "loss"])
@pytest.mark.parametrize("tdt", [False, True])
def test_inplace_after_a_hooked_log_softmax_gives_the_true_gradient_or_raises(real_device, hook, covers, tdt):
    problem = (TdtProblem if tdt else Problem).random([5, 4], [3, 2], 9)
    logits = problem.logits.to(real_device, copy=True).requires_grad_()

    def softmax(x):
        return x.log_softmax(3).view(x.shape)

    def loss(x):
        options = {"blank": 0, "reduction": "sum", "inplace": True}
        if tdt:
            return tdt_loss(x, *problem.indices, durations=problem.durations, **options)
        return rnnt_loss(x, *problem.indices, fused_log_softmax=False, **options)

    if covers == "both":
        cost = HOOKS[hook](lambda x: loss(softmax(x)), logits)
    else:
        cost = loss(HOOKS[hook](softmax, logits)) if covers == "softmax" else HOOKS[hook](loss, softmax(logits))
    if hook == "reentrant" and covers != "softmax":  # It has no hooks, so autograd sees the overwrite.
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            cost.backward()
    else:
        cost.backward()
        assert_gradient(logits.grad, problem.expected()[1], torch.float32)


def losses_of_one_tensor():
    """Each public loss as a function of one of its inputs, with that input."""
    problem, (joiner, indices) = Problem.random([4, 3], [2, 1], 9), random_joiner([4, 3], [2, 1], 8, 9)
    small, simple = (indices[0] % 6 + 1, *indices[1:]), [torch.randn(2, size, 9) for size in (4, 3)]
    tdt = {"durations": [0, 1], "blank": 0}
    return {
        "rnnt": (lambda x: rnnt_loss(x, *indices, 0), problem.logits),
        "inplace": (lambda x: rnnt_loss(x * 1, *indices, 0, inplace=True), problem.logits),
        "tdt": (lambda x: tdt_loss(x, *small, **tdt), problem.logits),
        "joiner": (lambda x: joiner_rnnt_loss(x, *joiner[1:], *indices, blank=0), joiner[0]),
        "joiner_tdt": (lambda x: joiner_tdt_loss(*joiner[:3], x, *small, **tdt), joiner[3]),
        "pruned": (lambda x: pruned_rnnt_loss(x, *joiner[1:], *simple, *indices, blank=0).pruned, joiner[0]),
        "simple": (lambda x: pruned_rnnt_loss(*joiner, x, simple[1], *indices, blank=0).simple, simple[0]),
    }


every_loss = pytest.mark.parametrize("name", ["rnnt", "inplace", "tdt", "joiner", "joiner_tdt", "pruned", "simple"])


def with_dual_tensor(loss, x):
    with forward_ad.dual_level():
        return loss(forward_ad.make_dual(x, torch.ones_like(x)))


@every_loss
@pytest.mark.parametrize(
    "differentiate",
    [with_dual_tensor, lambda f, x: torch.func.jvp(f, (x,), (x,)), lambda f, x: torch.func.jacfwd(f)(x)],
    ids=["dual", "jvp", "jacfwd"],
)
def test_a_forward_mode_derivative_is_refused(name, differentiate):
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        differentiate(*losses_of_one_tensor()[name])


@every_loss
def test_a_second_derivative_is_refused(name):
    loss, x = losses_of_one_tensor()[name]
    gradient = torch.autograd.grad(loss(x.requires_grad_()), x, create_graph=True)[0]
    with pytest.raises(NotImplementedError, match="no second derivative"):
        gradient.square().sum().backward()


@every_loss
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_traced_or_functionalized_loss_follows_its_input(name):
    loss, x = losses_of_one_tensor()[name]
    other = torch.randn_like(x)
    for transformed in (torch.jit.trace(loss, x), torch.func.functionalize(loss)):
        assert torch.equal(transformed(other), loss(other))


def test_the_pruned_loss_compiles_as_one_graph():
    loss, x = losses_of_one_tensor()["pruned"]
    torch.testing.assert_close(torch.compile(loss, fullgraph=True, backend="aot_eager")(x.requires_grad_()), loss(x))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(("reduction", "weight"), [("sum", -2.0), ("mean", -2 / 3)])
def test_a_reduction_shares_out_the_incoming_gradient(device, reduction, weight, create_graph):
    problem = TdtProblem.random([5, 4, 2], [3, 2, 1], 9)
    logits = problem.logits.to(device, copy=True).requires_grad_()
    loss = tdt_loss(logits, *problem.indices, durations=problem.durations, blank=0, reduction=reduction)
    loss *= -2
    gradient = torch.autograd.grad(loss, logits, create_graph=create_graph)[0]
    assert_gradient(gradient.detach(), problem.expected(weight)[1], torch.float32)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("tdt", [False, True])
def test_where_the_paths_have_all_the_probability_the_cost_is_not_negative(device, dtype, tdt):
    """Only the next label and the blank have any probability, and the last frame has to say what is left."""
    batch, frames, count = 16, 7, 3
    logits = torch.randn(batch, frames, count + 1, 2 + 2 * tdt)
    logits[:, :, -1, 1] = logits[:, -1, :-1, 0] = -torch.inf
    if tdt:
        logits[:, :, -1, 2] = logits[:, -1, :-1, 3] = logits[:, :, :-1, 0] = -torch.inf
    tensors = (
        logits.to(device, dtype),
        torch.ones(batch, count).int(),
        *torch.tensor([[frames], [count]]).repeat(1, batch),
    )
    options = {"blank": 0, "reduction": "none"}
    costs = tdt_loss(*tensors, durations=[0, 1], **options) if tdt else rnnt_loss(*tensors, **options)
    assert not costs.signbit().any()
    assert_costs(costs, torch.zeros(batch, dtype=torch.float64), dtype)


def test_one_certain_path_costs_exactly_zero(device):
    logits = torch.zeros(1, 3, 3, 4, dtype=torch.float64, device=device)
    logits[0, 0, 0, 1] = logits[0, 0, 1, 2] = logits[0, :, 2, 0] = 1000.3
    cost = rnnt_loss(logits, torch.tensor([[1, 2]]), torch.tensor([3]), torch.tensor([2]), 0, reduction="none")
    assert str(cost.item()) == "0.0"


def call_rnnt_loss(logits, targets, frames, counts):
    return rnnt_loss(logits, targets, frames, counts, blank=0, reduction="none")


@pytest.mark.parametrize("source", [call_rnnt_loss, RNNTLoss(0, reduction="none")], ids=["function", "module"])
def test_a_script_can_be_saved_loaded_and_differentiated(source):
    problem, file = Problem.random([5, 4], [3, 2], 9), io.BytesIO()
    torch.jit.save(torch.jit.script(source), file)
    costs = torch.jit.load(io.BytesIO(file.getvalue()))(problem.logits.requires_grad_(), *problem.indices)
    expected = Problem(problem.logits.detach(), *problem.indices).expected()
    assert_costs(costs.detach(), expected[0], torch.float32)
    assert_gradient(torch.autograd.grad(costs.sum(), problem.logits)[0], expected[1], torch.float32)


def test_a_hook_on_the_logits_gets_a_tensor_even_when_the_cost_gets_no_gradient():
    problem, seen = Problem.random([3], [2], 4, torch.float64), []
    problem.logits.requires_grad_().register_hook(seen.append)
    torch.autograd.gradcheck(lambda x: rnnt_loss(x, *problem.indices, 0), problem.logits, check_undefined_grad=True)
    assert {type(gradient) for gradient in seen} == {torch.Tensor}


def test_the_kernels_import_nothing_heavier_than_torch_and_no_loss_imports_its_compiler():
    code = """
import sys, torch
before = set(sys.modules)
import asr_app.loss, asr_app.metrics, asr_app.compat
print({name.split(".")[0] for name in set(sys.modules) - before} - set(sys.stdlib_module_names) - {"torch"})
from tests.loss.test_transforms import losses_of_one_tensor
for loss, x in losses_of_one_tensor().values():
    loss(x.requires_grad_()).backward()
print("torch._dynamo" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{'asr_app'}\nFalse\n"
