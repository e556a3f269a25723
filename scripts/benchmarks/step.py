"""Times the steps of a real `train` run with each loss: experiment=librispeech_100, on noise of LibriSpeech's lengths.

The peer is the same run with a plain joiner and torchaudio's loss. On a GPU, it also gives the share of a step in which
a kernel is running. Further arguments are overrides, such as `model=small batch.max_seconds=60` for a CPU.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import soundfile
import torch
import torchaudio
from harness.measuring import LIBRISPEECH_SIZES, Benchmark, Result
from harness.steps import time_steps
from torch import Tensor

import asr_app

PIECES = 500
RUNS = {"full": "loss=full", "fused": "loss=fused", "pruned": "loss=pruned", "compiled": "trainer.compile=true"}


def write_corpus(folder: Path) -> Path:
    """Each word is one of the 500 pieces. Rows share their audio, and are enough for every step to be in one epoch."""
    random = np.random.default_rng(0)
    rows = []
    for number, (frames, tokens) in enumerate(LIBRISPEECH_SIZES):
        soundfile.write(folder / f"{number}.flac", random.normal(0, 0.1, frames * 640), 16000)
        for copy in range(150):
            text = " ".join(f"w{word}" for word in random.integers(PIECES - 2, size=tokens))
            rows.append(json.dumps({"id": f"{number}-{copy}", "audio_filepath": f"{number}.flac", "text": text}))
    (folder / "train.jsonl").write_text("\n".join(rows))
    return folder / "train.jsonl"


def torchaudio_costs(logits: Tensor, targets: Tensor, frames: Tensor, tokens: Tensor, **_: Any) -> Tensor:
    """It takes no spare padding and no bf16, and its fp16 cost is too coarse to train on."""
    logits = logits[:, : int(frames.max())].float().contiguous()
    indices = (tensor.to(logits.device, torch.int32) for tensor in (targets, frames, tokens))
    return torchaudio.functional.rnnt_loss(logits, *indices, blank=0, reduction="none")


def fit_with_torchaudio(*overrides: str) -> None:
    with mock.patch("asr_app.model.joiner.rnnt_loss", torchaudio_costs):
        asr_app.fit(*overrides, "loss=full")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--runs", nargs="+", choices=list(RUNS), default=["fused", "pruned"], help="beside the peer")
    parser.add_argument("--steps", type=int, default=10)
    benchmark = Benchmark(__doc__, parser)
    options = benchmark.options
    with tempfile.TemporaryDirectory() as scratch:
        overrides = [
            "experiment=librispeech_100",
            "data=files",
            f"data.train={write_corpus(Path(scratch))}",
            "tokenizer.kind=word",
            f"trainer.accelerator={benchmark.device.type}",
            "+callbacks.timer._target_=harness.steps.StepTimer",
            f"+callbacks.timer.steps={options.steps}",
            *options.overrides,
        ]
        runs = {"torchaudio": partial(fit_with_torchaudio, *overrides)}
        runs |= {name: partial(asr_app.fit, *overrides, RUNS[name]) for name in options.runs}
        results: list[Result] = []
        for name, fit in runs.items():
            result, note = time_steps("training step", name, partial(fit, f"run_dir={scratch}/{name}"))
            results.append(benchmark.report(result, results, note))


if __name__ == "__main__":
    main()
