"""Holds a model to a language: by the letters that it may write, and by a few words that it hears before a short piece.

A multilingual model tells the language in its encoder, from the sound, and a word or two are too little for that.
"""

import functools
from collections.abc import Iterable
from pathlib import Path

import regex
import torch
from torch import Tensor
from torch.nn import functional as F

from asr_app.audio.files import AudioFile, load_audio
from asr_app.audio.levels import loudness
from asr_app.decoding.config import SCRIPTS
from asr_app.decoding.scorers.base import END, Scorer
from asr_app.errors import UserError
from asr_app.model.transducer import Transducer

LEAD_INS = Path(__file__).parents[1] / "lead_ins"
_FOREIGN = 30.0  # In nats, for a piece in another script.
# After a lead-in, a number that is said by itself passes for one in a list, and would come out in digits. A word that
# starts with one has the bare space for its first piece.
_DIGIT = 3.0
_PAUSE_SECONDS, _NOISE = 0.24, 0.002


class Language:
    """A scorer, which adds its own scores to those of `other`.

    Attributes:
        lead_in: Samples of loudness 1 that fill a whole number of frames. None if the model needs none, or the
            language has none.
    """

    def __init__(
        self, code: str, model: Transducer, pieces: list[bytes], hotwords: Iterable[str], other: Scorer | None
    ) -> None:
        texts = [piece.decode(errors="ignore") for piece in pieces]
        if not regex.search(rf"\p{{{SCRIPTS[code]}}}", "".join(texts)):
            raise UserError(f"decoding.language={code}, but this model writes no {SCRIPTS[code]} letters")
        foreign = regex.compile(rf"[^\P{{L}}\p{{{SCRIPTS[code]}}}]")
        asked = set("".join(hotwords).lower())
        costs = [_FOREIGN * (not asked.issuperset(foreign.findall(text.lower()))) for text in texts]
        voice = LEAD_INS / f"{code}.opus"
        self.lead_in = None
        # Only a model of several scripts that has heard every kind of audio knows the synthetic voice's language.
        if model.traits.levels is None and foreign.search("".join(texts)) and voice.exists():
            self.lead_in = _lead_in(voice, model.encoder.sample_rate, model.frame_rate)
            costs = [cost + _DIGIT * (text == " " or text.isdigit()) for cost, text in zip(costs, texts, strict=True)]
        costs[END] = 0
        self._scores = -torch.tensor(costs).to(model.joiner.output.weight.device, non_blocking=True)
        self._other = other

    def start(self, batch: int, size: int) -> Tensor:
        return self._other.start(batch, size) if self._other else self._scores.new_zeros((batch, size))

    def scores(self, states: Tensor) -> Tensor:
        return self._scores + (self._other.scores(states) if self._other else states[..., None])

    def advance(self, states: Tensor, labels: Tensor) -> Tensor:
        return self._other.advance(states, labels) if self._other else states


@functools.cache
def _lead_in(voice: Path, rate: int, frame_rate: float) -> Tensor:
    samples = load_audio(AudioFile(voice), rate)
    frames = round((len(samples) / rate + _PAUSE_SECONDS) * frame_rate)
    samples = F.pad(samples / loudness(samples, rate), (0, round(frames / frame_rate * rate) - len(samples)))
    # Digital silence would shift the features' mean.
    return samples + _NOISE * torch.randn(len(samples), generator=torch.Generator().manual_seed(0))
