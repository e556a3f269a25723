"""The arithmetic of `asr_app.model.int8`, in ONNX's standard operators."""

from typing import Any

from asr_app.extras import import_extra
from asr_app.model.int8 import LARGEST_INPUT, TINY


def int8_product(x: Any, codes: Any, scales: Any, sums: Any, gains: Any, hadamard: Any) -> Any:
    op = import_extra("onnxscript", "onnx", "export").opset18
    inputs, outputs = codes.shape
    blocks = op.Reshape(op.Mul(x, gains), [-1, hadamard.shape[0]])
    frames = op.Reshape(op.MatMul(blocks, hadamard), [-1, inputs])
    least = op.ReduceMin(frames, [1])
    frames = op.Sub(frames, least)
    step = op.Max(op.Div(op.ReduceMax(frames, [1]), float(LARGEST_INPUT)), TINY)
    levels = op.QuantizeLinear(frames, op.Squeeze(step, [1]), axis=0)
    y = op.Mul(op.CastLike(op.MatMulInteger(levels, codes), scales), scales)
    y = op.Add(op.Mul(y, step), op.Mul(least, sums))
    return op.Reshape(y, op.Concat(op.Shape(x, end=-1), op.Constant(value_ints=[outputs]), axis=0))
