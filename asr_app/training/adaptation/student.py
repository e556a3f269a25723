"""Targets for a new tokenizer that is to write a teacher's capitals and punctuation."""

import itertools

import numpy as np

from asr_app.corpus.splits import Splits
from asr_app.text.normalizer import TextNormalizer
from asr_app.training.adaptation.style import Styler
from asr_app.training.adaptation.teacher import Targets

_EXAMPLES = 20_000


def student_targets(normalizer: TextNormalizer, splits: Splits) -> Targets:
    """Beside rows that are marked as styled, a label that is all in one case takes their words' usual capitals.

    Otherwise the model would learn to tell the two sets apart by their sound, and write either way.
    """
    marked = np.flatnonzero(splits.train.styled)
    if not len(marked):
        return Targets(normalizer.styled(), {})
    examples = list(splits.train.select(marked[:: len(marked) // _EXAMPLES + 1]).texts())
    styler = Styler(dict(zip(examples, examples, strict=True)), normalizer)
    has_stops = 2 * sum(text.endswith((".", "?", "!")) for text in examples) > len(examples)
    others = (corpus.select(np.flatnonzero(~corpus.styled)).texts() for corpus in (splits.train, splits.valid))
    styled = {}
    for label in itertools.chain(*others):
        if label in (label.lower(), label.upper()):
            text = styler(label)
            styled[label] = f"{text}." if has_stops and text[-1:].isalnum() else text
    return Targets(normalizer.styled(), styled)
