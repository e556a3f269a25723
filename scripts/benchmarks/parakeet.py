"""Transcribes a corpus with Parakeet: ours in fp32 and int8, beside transformers, onnx-asr and sherpa-onnx.

Each runs in a process of its own, one after the other. The ONNX clients run our exports, which are made if missing.
"""

import argparse
import importlib
import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

RATE = 16000
Transcribe = Callable[[list[Any]], list[str]]
SYSTEMS = [
    "ours",
    "ours-int8",
    "transformers",
    "transformers-batched",
    "transformers-export",
    "onnx-asr",
    "onnx-asr-int8",
    "sherpa-onnx",
    "sherpa-onnx-int8",
]


class Measured(NamedTuple):
    texts: list[str]
    importing: float  # Seconds for the runtime: torch, or onnxruntime.
    loading: float
    seconds: float
    gigabytes: float


def load_ours(name: str, source: str, threads: int) -> Transcribe:
    from asr_app import Recognizer

    recognizer = Recognizer.load(source, "cpu", "int8" if name.endswith("int8") else "32-true", "greedy")
    return lambda clips: [found.text for found in recognizer.transcribe(clips, RATE)]


def load_transformers(name: str, source: str, threads: int) -> Transcribe:
    transformers: Any = importlib.import_module("transformers")
    source = source.removeprefix("hf://")
    processor = transformers.AutoProcessor.from_pretrained(source)
    kind = transformers.AutoConfig.from_pretrained(source).architectures[0]
    model = getattr(transformers, kind).from_pretrained(source)
    size = 8 if name.endswith("batched") else 1

    def transcribe(clips: list[Any]) -> list[str]:
        order = sorted(range(len(clips)), key=lambda item: len(clips[item]))
        texts: dict[int, str] = {}
        for items in (order[first : first + size] for first in range(0, len(order), size)):
            inputs = processor([clips[item] for item in items], sampling_rate=RATE, return_tensors="pt")
            tokens = model.generate(**inputs, max_new_tokens=2 * inputs.input_features.shape[1]).sequences
            found = processor.batch_decode(tokens, skip_special_tokens=True)
            texts.update(zip(items, found, strict=True))
        return [texts[item] for item in range(len(clips))]

    return transcribe


def load_onnx_asr(name: str, source: str, threads: int) -> Transcribe:
    options = importlib.import_module("onnxruntime").SessionOptions()
    options.intra_op_num_threads = threads
    kind = re.findall(r"nemo-conformer-\w+", Path(source, "config.json").read_text())[0]
    quantization = "int8" if name.endswith("int8") else None
    model = importlib.import_module("onnx_asr").load_model(
        kind, source, quantization=quantization, sess_options=options, providers=["CPUExecutionProvider"]
    )
    return lambda clips: [model.recognize(clip) for clip in clips]


def load_sherpa_onnx(name: str, source: str, threads: int) -> Transcribe:
    files = (f"{source}/{file}" for file in ("encoder.onnx", "decoder.onnx", "joiner.onnx", "tokens.txt"))
    kind = importlib.import_module("sherpa_onnx").OfflineRecognizer
    recognizer = kind.from_transducer(*files, num_threads=threads, model_type="nemo_transducer")

    def text_of(clip: Any) -> str:
        stream = recognizer.create_stream()
        stream.accept_waveform(RATE, clip)
        recognizer.decode_stream(stream)
        return stream.result.text

    return lambda clips: list(map(text_of, clips))


# By how a system's name begins: its loader, and the runtime that it imports first.
CLIENTS = {
    "ours": (load_ours, "torch"),
    "transformers": (load_transformers, "torch"),
    "onnx-asr": (load_onnx_asr, "onnxruntime"),
    "sherpa-onnx": (load_sherpa_onnx, "sherpa_onnx"),
}


def client_of(name: str) -> str:
    return next(filter(name.startswith, CLIENTS))


def measure(name: str, source: str, threads: int, clips: list[Any]) -> Measured:
    load, runtime = CLIENTS[client_of(name)]
    began = time.perf_counter()
    importlib.import_module(runtime)
    imported = time.perf_counter()
    transcribe = load(name, source, threads)
    loaded = time.perf_counter()
    transcribe([clip[:RATE] for clip in clips[:1]])  # What is done only once is not timed.
    warm = time.perf_counter()
    texts = [" ".join(text.split()) for text in transcribe(clips)]
    seconds = time.perf_counter() - warm
    kilobytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return Measured(texts, imported - began, loaded - imported, seconds, kilobytes * 1024 / 1e9)


def measure_apart(*arguments: Any) -> Measured:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def source_for(name: str, options: argparse.Namespace) -> str:
    """The checkpoint, or its export."""
    client = client_of(name)
    if name == "ours-int8":  # So that the start that is timed is a second one.
        measure_apart(name, options.checkpoint, options.threads, [])
    if client in ("ours", "transformers") and not name.endswith("export"):
        return options.checkpoint
    folder = options.exports / name
    if not folder.exists():
        keys = [f"checkpoint={options.checkpoint}", f"out={folder}", f"target={client}"]
        keys += ["quantize=int8"] if name.endswith("int8") else []
        subprocess.run([sys.executable, "-m", "asr_app.export", *keys], check=True, stdout=subprocess.DEVNULL)
    return str(folder)


def read_clips(path: str, join_seconds: float) -> tuple[list[Any], list[str]]:
    import numpy as np

    from asr_app.audio.files import load_audio
    from asr_app.corpus.config import DataConfig
    from asr_app.corpus.splits import load_test_set

    clips: list[Any] = []
    texts: list[str] = []
    pause = np.zeros(round(0.2 * RATE), dtype=np.float32)
    for utterance in load_test_set(DataConfig(test=path)) or ():
        samples, text = load_audio(utterance.audio, RATE).numpy(), utterance.text
        if clips and len(clips[-1]) + len(pause) + len(samples) <= join_seconds * RATE:
            samples = np.concatenate([clips.pop(), pause, samples])
            text = f"{texts.pop()} {text}"
        clips.append(samples)
        texts.append(text)
    return clips, texts


def main() -> None:
    from asr_app.metrics import word_errors
    from asr_app.text.normalizer import TextNormalizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--checkpoint", default="hf://nvidia/parakeet-tdt-0.6b-v3")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS, help="ratios are to the first")
    parser.add_argument("--exports", type=Path, default="runs/parakeet-exports", help="it has a folder for each system")
    parser.add_argument("--join", type=float, default=0, help="join the clips into pieces of up to so many seconds")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    clips, references = read_clips(options.corpus, options.join)
    rules = TextNormalizer("lower")
    print(f"{len(clips)} clips, {sum(map(len, clips)) / RATE:.0f} s; threads: {options.threads}\n")
    print("| System | Seconds | Speed | Peak GB | Runtime's import, s | Start after it, s | WER | Same text |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    first = None
    for name in options.systems:
        found = measure_apart(name, source_for(name, options), options.threads, clips)
        first = first or found
        errors = word_errors(list(map(rules, found.texts)), list(map(rules, references)))
        same = sum(map(str.__eq__, found.texts, first.texts))
        print(
            f"| {name} | {found.seconds:.1f} | {first.seconds / found.seconds:.2f}x | {found.gigabytes:.2f} | "
            f"{found.importing:.1f} | {found.loading:.1f} | {errors.rate:.2%} | {same} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
