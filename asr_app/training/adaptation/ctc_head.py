"""A pretrained CTC head as our own: its tokenizer, with the corpus's new characters, and its rows in our order."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np
import torch

from asr_app.audio.files import load_audio
from asr_app.corpus.utterances import Corpus
from asr_app.model.encoders.base import Encoder
from asr_app.model.transducer import Transducer
from asr_app.pretrained.reading import CtcHead
from asr_app.text.ctc_vocabulary import CtcVocabulary
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_PROBES = 5
_NEW_ROW_HANDICAP = 2.0  # A new output starts this far below the mean of the old ones, so it is never the likeliest.
_MANY_NEW = 0.2  # Of the text's characters.


class KeptHead:
    """Two things depend on who trained the head, and no file can be trusted for them, so it is listened to: which
    output is its blank, and whether it ends an utterance with a space."""

    def __init__(self, head: CtcHead, normalizer: TextNormalizer, train: Corpus) -> None:
        self._head, self._train = head, train
        self._counts: Counter[str] = Counter()
        for text in train.texts():
            self._counts.update(normalizer(text))

    def first_tokenizer(self) -> Tokenizer:
        """It has the final one's size, so the model can be built."""
        return self._head.vocabulary.tokenizer(self._counts, closes_words=False)[0]

    @torch.no_grad()
    def put_into(self, model: Transducer) -> Tokenizer:
        head, paths = self._head, self._best_paths(model.encoder)
        vocabulary = _with_heard_blank(head.vocabulary, paths)
        tokenizer, rows = vocabulary.tokenizer(self._counts, _closes_words(vocabulary, paths))
        old = list(rows.values())
        weight = head.weight[old].mean(0).repeat(len(tokenizer), 1)
        bias = (head.bias[old].mean() - _NEW_ROW_HANDICAP).repeat(len(tokenizer))
        weight[list(rows)], bias[list(rows)] = head.weight[old], head.bias[old]
        model.heads["ctc"].load_state_dict({"weight": weight, "bias": bias})
        self._report([piece for token, piece in enumerate(tokenizer.pieces()) if token not in rows])
        return tokenizer

    def _best_paths(self, encoder: Encoder) -> list[list[int]]:
        """The head's likeliest output in each frame of a few utterances of middling length."""
        train, head = self._train, self._head
        shorter = np.argsort(train.durations, kind="stable")[: len(train) // 2 + 1]
        paths = []
        for index in shorter[-_PROBES:].tolist():
            samples = load_audio(train[index].audio, encoder.sample_rate)
            frames = encoder.eval()(samples[None], torch.tensor([len(samples)]))[0][0]
            paths.append(torch.addmm(head.bias, frames.float(), head.weight.T).argmax(1).tolist())
        return paths

    def _report(self, new_pieces: list[str]) -> None:
        counts = self._counts
        added = sorted((piece for piece in new_pieces if piece in counts), key=counts.__getitem__, reverse=True)
        if not added:
            return
        listed = ", ".join(f"{piece!r} ({counts[piece]})" for piece in added[:50]) + ", ..." * (len(added) > 50)
        log.warning("The CTC head lacks %d characters of the training text, which are added: %s.", len(added), listed)
        if sum(counts[piece] for piece in added) > _MANY_NEW * counts.total():
            log.warning("That is much of the text. For another script, init_tokenizer=new learns faster.")


def _with_heard_blank(vocabulary: CtcVocabulary, paths: list[list[int]]) -> CtcVocabulary:
    """A trained head writes its blank more than anything else. fairseq's is <s>, though the files name <pad>."""
    ((commonest, _),) = Counter(row for path in paths for row in path).most_common(1)
    return replace(vocabulary, blank=commonest) if vocabulary.spellings[commonest] is None else vocabulary


def _closes_words(vocabulary: CtcVocabulary, paths: list[list[int]]) -> bool:
    votes = 0
    for path in paths:
        if written := [row for row in path if row != vocabulary.blank]:
            votes += 1 if vocabulary.spellings[written[-1]] == " " else -1
    return votes > 0
