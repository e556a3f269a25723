"""The starting model as a teacher: it transcribes the labelled speech once, and lends the targets its style."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import torch

from asr_app.batching.dataset import BatchRequest, unwrap
from asr_app.batching.plan import plan_batches
from asr_app.checkpoint.file import Checkpoint
from asr_app.corpus.splits import Splits
from asr_app.corpus.utterances import Corpus
from asr_app.decoding.search import Search
from asr_app.hardware.devices import choose_device
from asr_app.hardware.memory import explaining_memory_errors
from asr_app.hardware.precision import Precision
from asr_app.model.transducer import Transducer
from asr_app.progress import ShowProgress
from asr_app.text.normalizer import TextNormalizer
from asr_app.training.adaptation.frame_cache import FrameCache, open_cache
from asr_app.training.adaptation.style import Styler
from asr_app.training.recipe import Recipe

log = logging.getLogger(__name__)

_EXAMPLE_LENGTH = 40


@dataclass(frozen=True)
class Targets:
    """The rules that turn a label into the text that training teaches."""

    normalizer: TextNormalizer
    styled: dict[str, str]  # By label. Empty unless the run keeps its model's style.

    def __call__(self, label: str) -> str:
        return self.styled[label] if label in self.styled else self.normalizer(label)


def styled_targets(
    model: Transducer,
    checkpoint: Checkpoint,
    recipe: Recipe,
    splits: Splits,
    known: dict[str, str],
    precision: Precision,
    show: ShowProgress,
) -> dict[str, str]:
    """For the training and validation labels. Those that are `known` stay, as the model may have learnt since."""
    heard: dict[str, str] = {}
    sets = {"training": splits.train, "validation": splits.valid}
    cache = open_cache(model, recipe.adaptation, recipe.augmentation, splits)
    for name, corpus in sets.items():
        rows = {text: row for row, text in enumerate(corpus.texts()) if text not in known and text not in heard}
        if rows and not recipe.trainer.fast_dev_run:
            part, description = corpus.select(list(rows.values())), f"Hearing the {name} speech for its style"
            heard |= _transcripts(model, checkpoint, recipe, part, cache, precision, description, show)
    styler = Styler(heard, checkpoint.normalizer, checkpoint.tokenizer)
    labels = dict.fromkeys(text for corpus in sets.values() for text in corpus.texts() if text not in known)
    styled = {label: styler(label) for label in labels}
    changed = (label for label in heard if styled[label] != label)
    if example := min(changed, key=lambda label: abs(len(label) - _EXAMPLE_LENGTH), default=None):
        log.info("Targets take the model's capitals and punctuation: %r becomes %r.", example, styled[example])
    return known | styled


@torch.no_grad()
def _transcripts(
    model: Transducer,
    checkpoint: Checkpoint,
    recipe: Recipe,
    corpus: Corpus,
    cache: FrameCache | None,
    precision: Precision,
    description: str,
    show: ShowProgress,
) -> dict[str, str]:
    """By label. What the frozen layers make of the speech stays in the cache, for training."""
    device = choose_device("trainer.accelerator", recipe.trainer.accelerator)
    model.to(device).eval()
    decoding = replace(recipe.decoding.as_greedy(False), lm=None)
    search = Search(model, checkpoint.tokenizer, checkpoint.normalizer, decoding)
    plan = plan_batches(corpus.durations, np.zeros(len(corpus), dtype=int), recipe.batch, model.frame_rate)
    loader = checkpoint.dataset(corpus, model).loader(list(map(BatchRequest, plan)), recipe.data.workers, device)
    heard: dict[str, str] = {}
    seconds, total = 0.0, int(corpus.durations.sum())
    remedy = f"Lower batch.max_seconds (now {recipe.batch.max_seconds:g})"
    for rows, batch in zip(plan, map(unwrap, loader), strict=True):
        show(description, int(seconds), total + 1)
        with explaining_memory_errors("a batch of audio", remedy), precision.context(device):
            if cache is None:
                encoded, lengths = model.encode(batch.to(device).waveforms, batch.waveform_lengths)
            else:
                encoded, lengths, _ = cache.encode(batch)
            found = search.greedy(encoded, lengths).token_lists()
        heard |= dict(zip(corpus.select(rows).texts(), map(checkpoint.tokenizer.decode, found), strict=True))
        seconds += corpus.durations[rows].sum()
    show(description, total + 1, total + 1)
    model.cpu()
    return heard
