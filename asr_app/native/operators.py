"""Makes a function that calls kernels one `torch.library` op, so that tracers and transforms see it whole.

`torch.library.custom_op` does the same, but its first call imports `torch._dynamo`, which takes seconds.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from asr_app import torch_private

Function = Callable[..., Any]

_LIBRARY = torch.library.Library("asr_app", "FRAGMENT")
_KERNELS: dict[Any, Function] = {}


def operator(fake: Function) -> Callable[[Function], Function]:
    """A decorator. The op has the function's name and annotations, and `fake` gives its results' shapes."""

    def decorate(function: Function) -> Function:
        uncompiled = functools.cache(lambda: torch.compiler.disable(function))

        def kernel(*arguments: Any) -> Any:
            # The compiler, if it is there at all, must not follow a call from a frame that it gave up on.
            return (uncompiled() if "torch._dynamo" in sys.modules else function)(*arguments)

        op = _define(function)
        _LIBRARY.impl(op, kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(op, fake, lib=_LIBRARY)
        _KERNELS[op] = kernel
        return op

    return decorate


def is_watched(*tensors: Tensor) -> bool:
    """Whether a compiler, tracer, transform, mode or subclass has to see work on these tensors as an op."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch_private.count_dispatch_modes():
        return True
    return torch_private.is_within_transform() or any(type(x) is not Tensor or x.is_meta for x in tensors)


def direct(op: Function) -> Function:
    """The op's function, for work that is not watched. The dispatcher takes longer than a small loss."""
    return _KERNELS[op]


def composite(function: Function) -> None:
    """Lets TorchScript call a function that is made of other ops, as `torch.ops.asr_app.NAME`."""
    _LIBRARY.impl(_define(function), function, "CompositeImplicitAutograd")


def _define(function: Function) -> Any:
    name = function.__name__
    schema = torch.library.infer_schema(function, mutates_args=())
    _LIBRARY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    return getattr(torch.ops.asr_app, name).default


def differentiate(costs: Any, gradients: Any, count: int, options: slice) -> None:
    """Gives the op `costs` a first derivative, for its first `count` arguments. Its other results are kept for that.

    The op `gradients` takes a list of those, a list of what was kept, the costs' gradient, and the `options`.
    """

    def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.save_for_backward(*inputs[:count], *output[1:])
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)
        ctx.options = inputs[options]

    def backward(ctx: Any, incoming: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        found = []
        if incoming is not None:
            saved = list(ctx.saved_tensors)
            found = gradients(saved[:count], saved[count:], without_tangent(incoming), *ctx.options)
        return *found, *[None] * (len(ctx.needs_input_grad) - len(found))

    def refuse(*_: Any) -> None:
        raise NotImplementedError("asr_app's losses have no second derivative")

    torch.library.register_autograd(costs, backward, setup_context=save, lib=_LIBRARY)
    torch.library.register_autograd(gradients, refuse, lib=_LIBRARY)


def without_tangent(tensor: Tensor) -> Tensor:
    """Raises if a forward-mode derivative flows in. An op would drop it in silence, which reads as zero."""
    return _NoTangent.apply(tensor) if torch_private.is_within_forward_mode() else tensor


class _NoTangent(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: Tensor) -> Tensor:
        return tensor.view_as(tensor)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return gradients[0]

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        raise NotImplementedError("asr_app's losses have no forward-mode derivative (jvp, jacfwd); use backward")
