"""Writes a model for another runtime: whole, checked against torch, and over nothing but an earlier export."""

import logging
import os
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch

from asr_app.checkpoint.file import Checkpoint
from asr_app.deployment.graph import MARK
from asr_app.deployment.limits import differences, require_servable
from asr_app.deployment.nemo_graphs import has_nemos_parts
from asr_app.deployment.targets import HOTWORD_VOCABULARY, Files, files_for
from asr_app.errors import UserError
from asr_app.extras import import_extra
from asr_app.model.int8 import int8_weights
from asr_app.outputs import has_mark, require_free
from asr_app.pretrained.parakeet_writer import in_nemos_order, write_weights
from asr_app.text.tokenizer import BLANK

log = logging.getLogger(__name__)

_INT8_TOLERANCE = 0.15  # Of the error beside torch in fp32.


def export_model(
    checkpoint: Checkpoint,
    folder: Path,
    target: str = "sherpa-onnx",
    streaming: bool = False,
    int8: bool = False,
    inputs: Iterable[Path] = (),
) -> list[Path]:
    """Gives the files that the client needs. `inputs` are those that the checkpoint was read from."""
    require_servable(checkpoint, target, streaming)
    served = _as_served(checkpoint)
    files = files_for(target, served, streaming, int8)
    for module in ("onnxscript", "onnxruntime") if files.graphs else ():
        import_extra(module, "onnx", f"target={target}")
    _require_room(files, folder, inputs)
    scratch = folder / f".{next(iter(files.graphs), files.signed)}.partial"
    try:
        shutil.rmtree(scratch, ignore_errors=True)  # A killed export's.
        scratch.mkdir(parents=True)
        if files.safetensors:
            write_weights(served.weights, scratch / files.safetensors, files.mark)
        else:
            _write_graphs(files, served, int8, scratch)
        for name, text in files.texts.items():
            (scratch / name).write_text(text, encoding="utf-8", newline="\n")
        written = _move(files.names(), scratch, folder)
    except OSError as error:
        raise UserError(f"the export cannot be written to {folder}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    log.info("In all %.2f MB.", sum(path.stat().st_size for path in written) / 1e6)
    for difference in differences(checkpoint, target, streaming):
        log.warning("%s", difference)
    return [path for path in written if path.name != HOTWORD_VOCABULARY]


def _as_served(checkpoint: Checkpoint) -> Checkpoint:
    """With the weights that `transcribe` uses and its blank penalty, in the order that the clients expect."""
    architecture = checkpoint.model
    weights = dict(checkpoint.build_model(torch.float32).state_dict())
    weights["joiner.output.bias"][BLANK] -= checkpoint.decoding.get("blank_penalty", 0.0)
    weights = {name: weight for name, weight in weights.items() if not name.startswith("heads.")}
    if has_nemos_parts(architecture):
        architecture, weights = in_nemos_order(architecture, weights)
    return replace(checkpoint, model=architecture, heads=[], weights=weights, averaged_weights=None)


def _require_room(files: Files, folder: Path, inputs: Iterable[Path]) -> None:
    is_an_export = has_mark(folder / files.signed, files.mark)

    def is_ours(path: Path) -> bool:
        return is_an_export and (path.suffix != ".onnx" or has_mark(path, MARK))

    require_free("out", [folder / name for name in files.names()], inputs, is_ours)
    twins = [folder / name for name in files.twins if (folder / name).exists()]
    shared = {folder / name: text.encode() for name, text in files.texts.items()}
    if twins and any(path.exists() and path.read_bytes() != text for path, text in shared.items()):
        raise UserError(f"{twins[0]} is of another model, whose other files would be overwritten; choose another out")


@torch.no_grad()
def _write_graphs(files: Files, served: Checkpoint, int8: bool, folder: Path) -> None:
    exact = written = served.build_model(torch.float32)
    if int8:
        products = [*exact.encoder.products(), exact.joiner.output]
        written = served.model_with(int8_weights(exact, products), torch.float32)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        for name, kind in files.graphs.items():
            log.info("Writing %s.", name)
            kind(written).save(folder / name)
            error = kind(exact).error_of(folder / name, int8)
            if not error <= (_INT8_TOLERANCE if int8 else kind.tolerance):
                remedy = "leave out quantize" if int8 else "upgrade onnxscript"
                raise UserError(f"{name} differs from torch by {error:.1e}, so nothing was written; {remedy}")
            log.info("It is within %.0e of torch.", error)


def _move(names: list[str], scratch: Path, folder: Path) -> list[Path]:
    """A stop midway leaves a folder that the next export may write to, and that no client loads, lacking the last."""
    for path in scratch.iterdir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    for name in reversed(names[1:]):
        (folder / name).unlink(missing_ok=True)
    return [(scratch / name).replace(folder / name) for name in names if (scratch / name).exists()]
