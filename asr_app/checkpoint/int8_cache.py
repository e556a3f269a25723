"""A checkpoint in int8, made once and kept, so that a later start reads neither its fp32 weights nor transformers.

An entry is a run folder, but for the rounded weights, which are in a file of their own.
"""

import hashlib
import logging
import shutil
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from asr_app.checkpoint.file import BEST, Checkpoint, load_checkpoint, save_checkpoint
from asr_app.checkpoint.migrations import FORMAT_VERSION
from asr_app.checkpoint.sources import source_files
from asr_app.checkpoint.text_files import LANGUAGE_MODEL, WORDS, write_ngrams, write_tensors
from asr_app.errors import UserError
from asr_app.hardware.precision import Precision
from asr_app.model.int8 import CODES, int8_weights, packed
from asr_app.paths import cache_folder, user_path

log = logging.getLogger(__name__)

INT8 = "int8"
_VERSION = 2  # Of the rounding, and of what an entry holds.
_CODES_FILE = "codes.zip"


def int8_precision(device: torch.device) -> Precision:
    """All but the encoder's products stays in fp32."""
    if device.type != "cpu":
        raise UserError("precision=int8 is for a CPU; add device=cpu, or leave out precision to use the GPU")
    if not torch.backends.mkldnn.is_available():
        raise UserError("precision=int8 needs oneDNN, which this build of torch lacks; export with quantize=int8")
    log.info("Precision: %s.", INT8)
    return Precision(INT8, torch.float32)


def load_in(precision: Precision, path: Path) -> Checkpoint:
    """As `load_checkpoint`, for a model that is to run in this precision."""
    if precision.name != INT8:
        return load_checkpoint(path)
    entry = _entry(path)
    if entry.exists():
        try:
            return _read(entry)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            log.warning("The int8 model in %s cannot be read, so it is made again (%s).", entry, error)
    source = load_checkpoint(path)
    model = source.build_model(torch.float32)
    weights = int8_weights(model, model.encoder.products())
    checkpoint = replace(source, weights=weights, averaged_weights=None, training=None)
    try:
        _write(checkpoint, entry)
        log.info("The int8 model is kept in %s.", entry)
    except (OSError, UserError) as error:
        log.warning("The int8 model cannot be kept in %s, so each start will make it again (%s).", entry, error)
    for name in weights:
        if name.endswith(CODES):
            weights[name] = packed(weights[name])
    return checkpoint


def _entry(path: Path) -> Path:
    """Its parent is named for the source's place, and itself for the state of the files there."""
    place = user_path(path).resolve() if user_path(path).exists() else path
    states = [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in map(Path.stat, source_files(path))]
    return cache_folder() / "int8" / _digest(place) / _digest((_VERSION, FORMAT_VERSION, states))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _read(entry: Path) -> Checkpoint:
    """Nothing stays mapped, as the file's pages would count as memory beside the model's copies of them."""
    checkpoint = load_checkpoint(entry)
    checkpoint = replace(checkpoint, weights={name: weight.clone() for name, weight in checkpoint.weights.items()})
    with zipfile.ZipFile(entry / _CODES_FILE) as archive:
        for member in archive.namelist():
            name, rows = member.split("/")
            codes = np.frombuffer(archive.read(member), np.int8).reshape(int(rows), -1)
            checkpoint.weights[name] = packed(torch.tensor(codes))
    return checkpoint


def _write(checkpoint: Checkpoint, entry: Path) -> None:
    """It takes the place of the source's earlier entries. Only its owner can read it, as it may hold training text."""
    shutil.rmtree(entry.parent, ignore_errors=True)
    entry.parent.mkdir(parents=True, exist_ok=True)
    codes = {name: weight.numpy() for name, weight in checkpoint.weights.items() if name.endswith(CODES)}
    others = {name: weight for name, weight in checkpoint.weights.items() if name not in codes}
    with tempfile.TemporaryDirectory(".partial", dir=entry.parent) as temporary:
        scratch = Path(temporary)
        with zipfile.ZipFile(scratch / _CODES_FILE, "w") as archive:
            for name, matrix in codes.items():
                archive.writestr(f"{name}/{len(matrix)}", matrix.tobytes())
        save_checkpoint(replace(checkpoint, weights=others), scratch / BEST)
        write_ngrams(checkpoint.language_model, scratch / LANGUAGE_MODEL)
        if checkpoint.training_words is not None:
            write_tensors({"checksums": checkpoint.training_words}, scratch / WORDS)
        scratch.rename(entry)
