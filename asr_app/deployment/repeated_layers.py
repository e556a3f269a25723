"""Traces one layer of a FastConformer for all of them. Tracing each of 24 would take minutes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from asr_app.extras import import_extra
from asr_app.model.encoders.fastconformer import Layout

_DOMAIN, _NAME = "asr_app", "Layer"


def tensors_of(layer: nn.Module) -> dict[str, Tensor]:
    return dict(layer.named_parameters()) | dict(layer.named_buffers())


class AnyLayer(nn.Module):
    """A layer whose weights are inputs."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, positions: Tensor, valid: Tensor, tensors: list[Tensor]) -> Tensor:
        layout = Layout(positions.view(2 * x.shape[1], x.shape[2]), valid)  # The view ties the two lengths together.
        return functional_call(self.layer, dict(zip(tensors_of(self.layer), tensors, strict=True)), (x, layout))


class LayerCall(nn.Module):
    """Stands in a layer's place while the encoder is traced."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        inputs = (x, layout.positions, layout.valid, *tensors_of(self.layer).values())
        return torch.onnx.ops.symbolic(f"{_DOMAIN}::{_NAME}", inputs, dtype=x.dtype, shape=x.shape, version=1)


def expand_calls(encoder: Any, any_layer: Any) -> None:
    """Puts a copy of the traced layer in the place of each call. Both are ONNX models."""
    ir, graph = import_extra("onnx_ir", "onnx", "export"), any_layer.graph
    for value in graph.initializers.values():  # A function has none.
        constant = ir.node("Constant", [], {"value": value.const_value})
        graph.insert_before(graph[0], constant)
        value.replace_all_uses_with(constant.outputs[0])
    graph.initializers.clear()
    for node in graph:
        for value in node.outputs:
            value.shape = None  # Its sizes' names mean other things in the encoder.
    function = ir.Function(_DOMAIN, _NAME, graph=graph, attributes=[])
    encoder.functions[function.identifier()] = function
    passes = import_extra("onnx_ir.passes.common", "onnx", "export")
    passes.InlinePass()(encoder)
    # Transposes each weight now, and not at each start of a client.
    optimizer = import_extra("onnxscript.optimizer", "onnx", "export")
    optimizer.fold_constants(encoder, should_fold=lambda node: node.op_type in ("Squeeze", "Unsqueeze", "Transpose"))
    for step in (passes.RemoveUnusedNodesPass, passes.RemoveUnusedOpsetsPass, passes.NameFixPass):
        step()(encoder)
