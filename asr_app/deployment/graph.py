"""A part of a model as an ONNX file: traced, saved, and then run beside torch."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.export import Dim

from asr_app.deployment.int8_translation import int8_product
from asr_app.extras import import_extra
from asr_app.model.transducer import Transducer

Run = Callable[..., list[Tensor]]

MARK = "model_author\x12\x07asr_app"  # That entry of the metadata, as a file holds it.
WEIGHTS_SUFFIX = ".data"  # Of the file beside a graph in which torch puts weights of more than 1.5 GiB.


def varying(axes: Sequence[int]) -> dict[int, Any]:
    return dict.fromkeys(axes, Dim.DYNAMIC)


def trace(module: nn.Module, example: tuple[Any, ...], shapes: list[Any], **options: Any) -> torch.onnx.ONNXProgram:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The exporter's own use of deprecated parts of torch.
        program = torch.onnx.export(
            module.eval(),
            example,
            dynamic_shapes=shapes,
            custom_translation_table={torch.ops.asr_app.int8_product.default: int8_product},
            opset_version=18,
            verbose=False,
            **options,
        )
    assert program is not None
    return program


class Graph(nn.Module):
    inputs: ClassVar[Mapping[str, tuple[int, ...]]]  # Each one's name, and its axes whose size may vary.
    outputs: tuple[str, ...]
    tolerance = 1e-4  # Of `error_of`, in fp32.

    def __init__(self, model: Transducer) -> None:
        super().__init__()
        self.model = model

    def example(self, lengths: list[int]) -> tuple[Tensor, ...]:
        """Random inputs, for a batch with these numbers of feature frames."""
        raise NotImplementedError

    def metadata(self) -> dict[str, object]:
        return {}

    def trials(self, run: Run) -> Iterator[tuple[Tensor, Tensor]]:
        """What the exported graph gives and what it should, on batches of other sizes than the traced one."""
        for lengths in ([1], [58], [400, 9], [101, 100, 99, 98, 30]):
            example = self.example(lengths)
            yield from zip(self.telling(run(*example)), self.telling(self(*example)), strict=True)

    def telling(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The outputs, with zeros for any constant whose size would hide an error."""
        return outputs

    def traced(self) -> torch.onnx.ONNXProgram:
        names = {"input_names": list(self.inputs), "output_names": self.outputs}
        return trace(self, self.example([203, 150, 77]), [*map(varying, self.inputs.values())], **names)

    def save(self, path: Path) -> None:
        program = self.traced()
        for node in program.model.graph:
            node.metadata_props.clear()  # Stack traces, with the paths of this installation.
        metadata = self.metadata() | {"model_author": "asr_app"}
        program.model.metadata_props.update({key: str(value) for key, value in metadata.items()})
        program.save(path, external_data=False)

    def error_of(self, path: Path, is_rounded: bool) -> float:
        """The file's largest error in the trials, as the norm of the difference over the norm.

        If it is rounded, its median error over the median value: on noise, rounding sends a few frames of a deep model
        far astray.
        """
        runtime = import_extra("onnxruntime", "onnx", "export")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

        def run(*inputs: Tensor) -> list[Tensor]:
            named = {name: tensor.numpy() for name, tensor in zip(self.inputs, inputs, strict=True)}
            return list(map(torch.from_numpy, session.run(None, named)))

        if is_rounded:
            found, truth = (torch.cat([*map(torch.flatten, side)]) for side in zip(*self.trials(run), strict=True))
            return float((found - truth)[truth != 0].abs().median() / truth[truth != 0].abs().median())
        errors = [(found.double() - truth).norm() / truth.double().norm() for found, truth in self.trials(run)]
        return float(torch.stack(errors).max())
