"""Aligns a corpus that is joined into one recording, and counts the words that lie within their own utterance.

It does so with the true text, with lines that nobody said, and with lines left out.
"""

import argparse
import itertools
import random
import resource
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
import torch

from asr_app.audio.files import load_audio
from asr_app.checkpoint.file import load_checkpoint
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import load_test_set
from asr_app.hardware.precision import choose_precision
from asr_app.recognition.alignment.aligner import Aligner, Alignment
from asr_app.recognition.alignment.passages import passages
from asr_app.recognition.alignment.script import read_script

RATE, DOUBTFUL = 16000, 0.5
Line = tuple[str, tuple[float, float] | None]  # Its text, and when it is said.


def texts(lines: list[Line]) -> dict[str, list[Line]]:
    """The unspoken lines are of the corpus's own words, which is the hard case. One run of them is 20 lines long."""
    chance, words = random.Random(0), [word for text, _ in lines for word in text.split()]
    added: list[Line] = []
    for place, line in enumerate(lines):
        count = 20 if place == len(lines) // 2 else place % 10 == 3
        added += [*((" ".join(chance.choices(words, k=6)), None) for _ in range(count)), line]
    fewer = [line for place, line in enumerate(lines) if place % 10 != 3 and not 0 <= place - len(lines) // 2 < 10]
    return {"true": lines, "lines added": added, "lines left out": fewer}


def counts(alignment: Alignment, lines: list[Line]) -> str:
    spans = [lines[word.line - 1][1] for word in alignment.script.words]
    said = [(word, span) for word, span in zip(alignment.words, spans, strict=True) if span]
    inside = sum(span[0] - 1e-3 <= word.start and word.end <= span[1] + 1e-3 for word, span in said)
    scores: dict[bool, list[float]] = {True: [], False: []}
    for passage in passages(alignment):
        scores[all(spans[place] for place in passage.words)].append(passage.score)
    low = {kind: f"{sum(score < DOUBTFUL for score in each)} of {len(each)}" for kind, each in scores.items()}
    return f"{inside} of {len(said)} | {statistics.median(scores[True]):.2f} | {low[True]} | {low[False]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("corpus")
    parser.add_argument("--heads", nargs="+", default=["ctc", "transducer"])
    parser.add_argument("--texts", nargs="+", default=["true", "lines added", "lines left out"])
    parser.add_argument("--repeats", type=int, default=1, help="of the corpus, for a long recording")
    options, cpu = parser.parse_args(), torch.device("cpu")
    checkpoint, corpus = load_checkpoint(options.checkpoint), load_test_set(DataConfig(test=options.corpus))
    assert corpus is not None
    with tempfile.TemporaryDirectory() as scratch:
        audio, text, ends = Path(scratch) / "joined.wav", Path(scratch) / "joined.txt", [0]
        with soundfile.SoundFile(audio, "w", RATE, 1) as file:
            for utterance in list(corpus) * options.repeats:
                file.write(load_audio(utterance.audio, RATE).numpy())
                ends.append(file.tell())
        times = (np.array(ends) / RATE).tolist()
        lines: list[Line] = list(zip(list(corpus.texts()) * options.repeats, itertools.pairwise(times), strict=True))
        print(f"{times[-1] / 60:.1f} minutes, {torch.get_num_threads()} threads\n")
        print(f"| Head | Text | Words inside | Median score | Spoken, below {DOUBTFUL} | Unspoken, below | s | MiB |")
        print("|---|---|--:|--:|--:|--:|--:|--:|")
        for head, name in itertools.product(options.heads, options.texts):
            text.write_text("".join(f"{words}\n" for words, _ in texts(lines)[name]), encoding="utf-8")
            began, aligner = time.perf_counter(), Aligner(checkpoint, cpu, choose_precision("32-true", cpu), head)
            alignment = aligner(audio, read_script(text, checkpoint.tokenizer, checkpoint.normalizer))
            seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            print(f"| {head} | {name} | {counts(alignment, texts(lines)[name])} | {seconds:.1f} | {peak} |", flush=True)


if __name__ == "__main__":
    main()
