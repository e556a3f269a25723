"""The demo corpus: synthetic words, made by scripts/data/make_demo_corpus.py and joined here into sentences."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from asr_app.audio.files import AudioFile, load_audio
from asr_app.corpus.utterances import Corpus, Utterance

_FOLDER = Path(__file__).parent / "demo_voices"
_RATE = 16000
_SENTENCES = {"train": 1200, "valid": 60, "test": 120}


@dataclass(frozen=True)
class JoinedWords:
    voice: str
    spans: tuple[tuple[int, int], ...]  # Each word's samples in the voice's file.
    pauses: tuple[int, ...]  # Samples before each word, and after the last.
    seed: int

    def read(self) -> tuple[Tensor, int]:
        recording = _recording(self.voice)
        parts = [torch.zeros(self.pauses[0])]
        for (start, end), pause in zip(self.spans, self.pauses[1:], strict=True):
            parts += [recording[start:end], torch.zeros(pause)]
        speech = torch.cat(parts)
        random = torch.Generator().manual_seed(self.seed)
        gain, noise = torch.rand(2, generator=random).tolist()
        return speech * (0.3 + 0.7 * gain) + torch.randn(len(speech), generator=random) * (0.001 + 0.004 * noise), _RATE


def demo_corpus(split: str) -> Corpus:
    """Each split has voices of its own. The sentences are the same on every call."""
    index = _index()
    words, voices = index["words"], [name for name, voice in index["voices"].items() if voice["split"] == split]
    # RandomState's streams are frozen, so a checkpoint's test set stays the same under any NumPy.
    random = np.random.RandomState(list(_SENTENCES).index(split))
    utterances = []
    for number in range(_SENTENCES[split]):
        voice = voices[number % len(voices)]
        chosen = random.permutation(len(words))[: random.randint(2, 6)].tolist()
        spans = tuple(tuple(index["voices"][voice]["spans"][word]) for word in chosen)
        pauses = tuple(random.randint(300, 2000, len(chosen) + 1).tolist())
        seconds = (sum(end - start for start, end in spans) + sum(pauses)) / _RATE
        audio, name = JoinedWords(voice, spans, pauses, int(random.randint(2**31 - 1))), f"demo-{split}-{number:04}"
        utterances.append(Utterance(name, audio, " ".join(words[word] for word in chosen), seconds, name, voice))
    return Corpus(utterances)


@functools.cache
def _index() -> dict[str, Any]:
    return json.loads((_FOLDER / "index.json").read_text())


@functools.cache
def _recording(voice: str) -> Tensor:
    return load_audio(AudioFile(_FOLDER / f"{voice}.opus"), _RATE)
