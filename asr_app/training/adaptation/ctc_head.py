"""A pretrained CTC head as our own: its tokenizer, with the corpus's new characters, and its rows in our order."""

import logging
from collections import Counter

import numpy as np
import torch
from torch import Tensor

from asr_app.audio.files import load_audio
from asr_app.corpus.utterances import Corpus
from asr_app.model.encoders.registry import build_encoder
from asr_app.pretrained.reading import PretrainedModel
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_PROBES = 5
_NEW_ROW_HANDICAP = 2.0  # A new output starts this far below the mean of the old ones, so it is never the likeliest.
_MANY_NEW = 0.2  # Of the text's characters.


def kept_head(
    source: PretrainedModel, normalizer: TextNormalizer, train: Corpus
) -> tuple[Tokenizer, dict[str, Tensor]]:
    head = source.head
    assert head is not None
    counts: Counter[str] = Counter()
    for text in train.texts():
        counts.update(normalizer(text))
    tokenizer, rows = head.vocabulary.tokenizer(counts, _closes_words(source, train))
    old = list(rows.values())
    weight = head.weight[old].mean(0).repeat(len(tokenizer), 1)
    bias = (head.bias[old].mean() - _NEW_ROW_HANDICAP).repeat(len(tokenizer))
    weight[list(rows)], bias[list(rows)] = head.weight[old], head.bias[old]
    if added := [piece for token, piece in enumerate(tokenizer.pieces()) if token not in rows and piece in counts]:
        added.sort(key=counts.__getitem__, reverse=True)
        listed = ", ".join(f"{piece!r} ({counts[piece]})" for piece in added[:50]) + ", ..." * (len(added) > 50)
        log.warning("The CTC head lacks %d characters of the training text, which are added: %s.", len(added), listed)
        if sum(counts[piece] for piece in added) > _MANY_NEW * counts.total():
            log.warning("That is much of the text. For another script, init_tokenizer=new learns faster.")
    return tokenizer, {"heads.ctc.weight": weight, "heads.ctc.bias": bias}


@torch.no_grad()
def _closes_words(source: PretrainedModel, train: Corpus) -> bool:
    """Whether the head ends an utterance with a space. That depends on who trained it, and no file tells."""
    head = source.head
    assert head is not None
    encoder = build_encoder(source.encoder_kind, source.encoder_settings | {"new_layers": None}).eval()
    encoder.get_submodule("pretrained").load_state_dict(source.weights)
    shorter = np.argsort(train.durations, kind="stable")[: len(train) // 2 + 1]
    votes = 0
    for index in shorter[-_PROBES:].tolist():
        samples = load_audio(train[index].audio, encoder.sample_rate)
        path = torch.addmm(head.bias, encoder(samples[None], torch.tensor([len(samples)]))[0][0], head.weight.T).argmax(
            1
        )
        if written := path[path != head.vocabulary.blank].tolist():
            votes += 1 if head.vocabulary.spellings[written[-1]] == " " else -1
    return votes > 0
