"""Exports a streaming model in each way, and decodes a corpus with sherpa-onnx, beside our own stream.

With --model, it takes an untrained model of that size, of which only the size and the speed mean anything.
"""

import argparse
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import sherpa_onnx
import torch
from hydra import compose, initialize_config_dir

from asr_app import Recognizer
from asr_app.audio.files import load_audio
from asr_app.checkpoint.file import Checkpoint, load_checkpoint
from asr_app.cli.settings import parse
from asr_app.conf import FOLDER
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import load_test_set
from asr_app.deployment.exporter import export_model
from asr_app.metrics import word_errors
from asr_app.model.transducer import Transducer
from asr_app.training.recipe import Recipe

RATE = 16000
TAIL = np.zeros(round(0.7 * RATE), dtype=np.float32)  # sherpa-onnx's streams decode whole chunks only.


def untrained(checkpoint: Checkpoint, size: str) -> Checkpoint:
    with initialize_config_dir(FOLDER, version_base="1.3"):
        model = parse(compose("train", [f"model={size}", "model.streaming=true"]), Recipe).model.architecture()
    weights = dict(Transducer(model, len(checkpoint.tokenizer)).state_dict())
    weights["joiner.output.bias"][0] += 3  # So that it mostly writes blanks, as a trained one does.
    return replace(checkpoint, model=model, heads=[], weights=weights, averaged_weights=None)


def decoded(recognizer: Any, samples: np.ndarray) -> str:
    stream = recognizer.create_stream()
    if isinstance(recognizer, sherpa_onnx.OfflineRecognizer):
        stream.accept_waveform(RATE, samples)
        recognizer.decode_stream(stream)
        return " ".join(stream.result.text.split())
    stream.accept_waveform(RATE, np.concatenate([samples, TAIL]))
    stream.input_finished()
    while recognizer.is_ready(stream):
        recognizer.decode_stream(stream)
    return " ".join(recognizer.get_result(stream).split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("corpus")
    parser.add_argument("--model", help="an option of the model group")
    parser.add_argument("--utterances", type=int)
    options = parser.parse_args()
    checkpoint, corpus = load_checkpoint(options.checkpoint), load_test_set(DataConfig(test=options.corpus))
    assert corpus is not None
    utterances = list(corpus)[: options.utterances]
    audio = [load_audio(utterance.audio, RATE).numpy() for utterance in utterances]
    references = [checkpoint.normalizer(utterance.text) for utterance in utterances]
    ours, own = Recognizer.load(options.checkpoint, "cpu", None, {"kind": "greedy", "max_symbols_per_frame": 1}), {}
    for name, tail in (("as it is", TAIL[:0]), ("with the zeros", TAIL)):
        streams = [ours.stream() for _ in audio]
        for stream, samples in zip(streams, audio, strict=True):
            stream.accept(np.concatenate([samples, tail]), RATE)
        own[name] = [stream.finish().text for stream in streams]
        print(f"Our stream, on the audio {name}: WER {word_errors(own[name], references).rate:.2%}")
    checkpoint = untrained(checkpoint, options.model) if options.model else checkpoint
    print(f"\nsherpa-onnx {sherpa_onnx.__version__}, one thread, {len(audio)} utterances\n")
    print(f"| Export | MB | Times real time | WER | {' | '.join(f'Equal to ours, {name}' for name in own)} |")
    print("|---|--:|--:|--:|--:|--:|")
    for streaming in (True, False):
        kind: Any = sherpa_onnx.OnlineRecognizer if streaming else sherpa_onnx.OfflineRecognizer
        loaded, sizes = {}, {}
        for precision in ("fp32", "int8"):
            with tempfile.TemporaryDirectory() as folder:
                files = export_model(checkpoint, Path(folder), streaming=streaming, int8=precision == "int8")
                sizes[precision] = sum(file.stat().st_size for file in files) / 1e6
                loaded[precision] = kind.from_transducer(**{file.stem: str(file) for file in files}, num_threads=1)
        seconds: dict[str, list[float]] = {precision: [] for precision in loaded}
        texts = {}
        for precision in [*loaded] * 3:
            began = time.process_time()
            texts[precision] = [decoded(loaded[precision], samples) for samples in audio]
            seconds[precision].append(time.process_time() - began)
        for precision, found in texts.items():
            speed = sum(map(len, audio)) / RATE / statistics.median(seconds[precision])
            equal = " | ".join(str(sum(map(str.__eq__, found, each))) for each in own.values())
            figures = f"{sizes[precision]:.2f} | {speed:.0f} | {word_errors(found, references).rate:.2%} | {equal}"
            print(f"| {'streaming' if streaming else 'offline'}, {precision} | {figures} |", flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        main()
