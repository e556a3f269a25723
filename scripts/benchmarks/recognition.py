"""Measures `Recognizer` on a corpus.

robustness  its word errors on altered speech
batch       the speed of streams, one at a time and in batches
wer         the WER of streams, and whether their text is that of `transcribe`
live        the corpus joined into one live recording: its WER, and whether a stream slows down or grows
pace        the same recording as from a microphone: whether a stream keeps up, and its WER beside the offline one
"""

import argparse
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
import torch

from asr_app import Recognizer, Transcript
from asr_app.audio.files import load_audio
from asr_app.checkpoint.file import load_checkpoint
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import load_splits, load_test_set
from asr_app.metrics import word_errors

RATE, BATCH, CHUNKS = 16000, 32, 12
PARTS = ["robustness", "batch", "wer", "live", "pace"]
Change = Callable[[np.ndarray], np.ndarray]


def noisy(decibels: float) -> Change:
    random = np.random.default_rng(0)
    return lambda x: x + random.normal(0, x.std() * 10 ** (-decibels / 20), len(x))


def gated(x: np.ndarray) -> np.ndarray:
    frames = x[: len(x) // 320 * 320].reshape(-1, 320)
    return (frames * (frames.std(1, keepdims=True) > np.quantile(frames.std(1), 0.9) / 25)).ravel()


CHANGES: dict[str, Change] = {
    "Clean": lambda x: x,
    **{f"White noise at {decibels} dB": noisy(decibels) for decibels in (20, 10, 5)},
    "40 dB quieter": lambda x: x / 100,
    "40 dB quieter, in 16 bits": lambda x: np.round(x / 100 * 2**15) / 2**15,
    "A second of zeros at each end": lambda x: np.pad(x, RATE),
    "Through a noise gate": gated,
    "Stereo in opposite phase": lambda x: np.stack([x, -x], 1),
}


def robustness(recognizer: Recognizer, audio: list[np.ndarray], references: list[str]) -> None:
    print(f"| Speech | Errors in {len(' '.join(references).split())} words |\n|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.wav") for number in range(len(audio))]
        for name, change in CHANGES.items():
            for file, samples in zip(files, audio, strict=True):
                soundfile.write(file, change(samples), RATE, "FLOAT")
            errors = word_errors([found.text for found in recognizer.transcribe(files)], references).errors
            print(f"| {name} | {errors} |", flush=True)
    (joined,) = recognizer.transcribe(np.concatenate(audio), RATE)
    print(f"| All joined into one recording | {word_errors([joined.text], [' '.join(references)]).errors} |")


def whole_text(recognizer: Recognizer, samples: np.ndarray) -> str:
    stream = recognizer.stream()
    stream.accept(samples, RATE)
    return stream.finish().text


def live(recognizer: Recognizer, samples: np.ndarray, chunk: int) -> tuple[list[Transcript], float]:
    """Its utterances, and the time of its last chunks over that of a new stream, which takes them in turn with it."""
    old, new = (recognizer.stream(silence_seconds=1, max_seconds=20) for _ in range(2))
    pieces = np.split(samples, range(chunk, len(samples), chunk))
    ratios = []
    ended = [each for piece in pieces[:-200] for each in old.accept(piece, RATE).ended]
    for piece in pieces[-200:]:
        began = time.process_time()
        ended += old.accept(piece, RATE).ended
        between = time.process_time()
        new.accept(piece, RATE)
        ratios.append((between - began) / (time.process_time() - between))
    last = old.finish()
    return [*ended, *last.ended, last], statistics.median(ratios)


def speed(recognizer: Recognizer, recordings: np.ndarray, size: int) -> float:
    """Seconds of audio a second, of (streams, chunks, samples) in batches of this size."""
    groups = [[recognizer.stream() for _ in range(size)] for _ in recordings[::size]]
    began = time.perf_counter()
    for streams, group in zip(groups, np.split(recordings, len(groups)), strict=True):
        for pieces in group.swapaxes(0, 1):
            recognizer.accept(dict(zip(streams, pieces, strict=True)), RATE)
    return recordings.size / RATE / (time.perf_counter() - began)


def batched_streams(recognizer: Recognizer, audio: list[np.ndarray], chunk: int) -> None:
    recordings = np.resize(np.concatenate(audio), (BATCH, CHUNKS, chunk))
    runs = [(speed(recognizer, recordings[::4], 1), speed(recognizer, recordings, BATCH)) for _ in range(6)][1:]
    one, many = map(statistics.median, zip(*runs, strict=True))
    print(f"One stream {one:.0f}x real time, {BATCH} in a batch {many:.0f}x: {many / one:.1f}x as much")


def stream_wer(recognizer: Recognizer, audio: list[np.ndarray], references: list[str]) -> None:
    texts = [whole_text(recognizer, samples) for samples in audio]
    equal = sum(text == found.text for text, found in zip(texts, recognizer.transcribe(audio, RATE), strict=True))
    print(f"Through streams: WER {word_errors(texts, references).rate:.2%}; {equal} equal to transcribe's")


def with_pauses(audio: list[np.ndarray], seconds: float = 1) -> np.ndarray:
    """Each utterance is followed by its own quietest sound."""
    pauses = (np.resize(min(np.array_split(each, len(each) // 800), key=np.var), int(seconds * RATE)) for each in audio)
    return np.concatenate([part for pair in zip(audio, pauses, strict=True) for part in pair])


def pace(recognizer: Recognizer, samples: np.ndarray, errors: Callable[[str], int]) -> None:
    """The clock is simulated: audio arrives each 0.1 s, and waits while the stream is busy."""
    stream, texts = recognizer.stream(silence_seconds=1, max_seconds=20), []
    shown, clock, shown_at, busy, lag, gap = Transcript("", 0), 0.0, 0.0, 0.0, 0.0, 0.0
    for count, piece in enumerate(np.split(samples, range(RATE // 10, len(samples), RATE // 10)), 1):
        began = time.perf_counter()
        found = stream.accept(piece, RATE)
        seconds = time.perf_counter() - began
        busy += seconds
        clock = max(clock, count / 10) + seconds
        lag = max(lag, clock - count / 10)
        texts += [each.text for each in found.ended]
        if found != shown or not found.text:
            gap = max(gap, clock - shown_at) if shown.text else gap
            shown, shown_at = found, clock
    last = stream.finish()
    text = " ".join([*texts, *(each.text for each in last.ended), last.text])
    print(
        f"{len(samples) / RATE:.0f} s live: busy {busy * RATE / len(samples):.0%} of the time, at most {lag:.1f} s "
        f"behind, a new text at least every {gap:.1f} s; {errors(text)} errors, and offline "
        f"{errors(recognizer.transcribe(samples, RATE)[0].text)}"
    )


def live_recording(recognizer: Recognizer, audio: list[np.ndarray], references: list[str], chunk: int) -> None:
    joined = with_pauses(audio)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    ended, ratio = live(recognizer, joined, chunk)
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    rate = word_errors([" ".join(each.text for each in ended)], [" ".join(references)]).rate
    print(
        f"{len(joined) / RATE / 60:.0f} minutes live, {len(ended)} utterances, WER {rate:.2%}; "
        f"a late chunk takes {ratio:.2f}x a new stream's time; the peak memory grew {grown:.0f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("corpus", help="a manifest, or a folder with a test set")
    parser.add_argument("--an4-valid", action="store_true", help="the corpus is AN4; take its validation set")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--search", choices=["greedy", "beam"], help="by default the checkpoint's")
    parser.add_argument("--precision")
    parser.add_argument("--utterances", type=int)
    parser.add_argument("--chunk-seconds", type=float, default=0.64, help="of the audio that a stream gets at a time")
    parser.add_argument("--repeats", type=int, default=1, help="of the corpus, in the live recording")
    parser.add_argument("--pause-seconds", type=float, default=1, help="between utterances, for pace")
    options = parser.parse_args()
    if options.an4_valid:
        corpus = load_splits(DataConfig(corpus="an4", root=options.corpus), None).valid
    else:
        corpus = load_test_set(DataConfig(test=options.corpus)) or parser.error("the corpus has no test set")
    utterances = list(corpus)[: options.utterances]
    normalizer = load_checkpoint(options.checkpoint).normalizer
    audio = [load_audio(utterance.audio, RATE).numpy() for utterance in utterances]
    references = [normalizer(utterance.text) for utterance in utterances]
    recognizer = Recognizer.load(options.checkpoint, "cpu", options.precision, decoding=options.search)
    chunk = round(options.chunk_seconds * RATE)
    print(f"{len(audio)} utterances, {torch.get_num_threads()} threads")
    if "robustness" in options.parts:
        robustness(recognizer, audio, references)
    if "batch" in options.parts:
        batched_streams(recognizer, audio, chunk)
    if "wer" in options.parts:
        stream_wer(recognizer, audio, references)
    if "live" in options.parts:
        live_recording(recognizer, audio * options.repeats, references * options.repeats, chunk)
    if "pace" in options.parts:
        said = " ".join(references)
        print(f"{len(said.split())} words")
        pace(
            recognizer,
            with_pauses(audio, options.pause_seconds),
            lambda text: word_errors([normalizer(text)], [said]).errors,
        )


if __name__ == "__main__":
    main()
