"""The CTC head's three parts in a search, against sums over every path."""

import itertools
import math
from collections import defaultdict

import pytest
import torch

from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.scorers.base import whole_scores
from asr_app.decoding.scorers.ctc_prefix import CtcPrefixScorer
from asr_app.decoding.search import Search
from asr_app.loss import rnnt_loss
from asr_app.text.ngrams import estimate
from tests.decoding.test_beam import exhaustive, lattice, n_best, noise, small
from tests.decoding.test_language_model import score


def every_text(logits):
    table, totals = logits.softmax(1).tolist(), defaultdict(float)
    for path in itertools.product(range(logits.shape[1]), repeat=len(table)):
        tokens = tuple(token for token, _ in itertools.groupby(path) if token)
        totals[tokens] += math.prod(row[token] for row, token in zip(table, path, strict=True))
    return {tokens: math.log(total) for tokens, total in totals.items()}


def search(model, **settings):
    return Search(model, None, None, DecodingConfig(**settings))


def test_prefix_scores_add_up_to_the_exact_probability(real_device):
    logits, lengths = 3 * torch.randn(2, 5, 3, device=real_device).double(), torch.tensor([5, 3])
    for item, length in enumerate(lengths):
        truth = every_text(logits[item, :length])
        tokens = torch.tensor([[*text] + [0] * (5 - len(text)) for text in truth], device=real_device)
        found = whole_scores(CtcPrefixScorer(logits, lengths, 0.5), tokens.expand(2, -1, -1))[item]
        assert found.tolist() == pytest.approx([0.5 * value for value in truth.values()])


@pytest.mark.parametrize("weight", [0.4, 0.7, 1.0])
def test_a_wide_beam_scores_by_both_heads_and_the_language_model(real_device, weight):
    model, encoded = small(device=real_device), noise(2, 4, device=real_device)
    model.ngrams = estimate([[1, 2, 2], [2, 1]], 3, 3)
    settings = {"lm": "stored", "lm_weight": 0.6, "lm_bonus": 0.5, "max_symbols_per_frame": 2, "beam_size": 64}
    ranked = search(model, ctc_weight=weight, **settings)(encoded, torch.tensor([3, 4]))
    heard, truth = encoded[0, :3], {}
    limited = exhaustive(model, heard, 2, 0)
    for tokens, ctc in every_text(model.heads["ctc"](heard)).items():
        sizes, targets = (torch.tensor([3]), torch.tensor([len(tokens)])), torch.tensor([tokens], dtype=torch.int64)
        exact = -float(rnnt_loss(lattice(model, heard, tokens)[None].cpu(), targets, *sizes, 0))
        own = exact if weight > 0.5 else math.log(limited[tokens])
        truth[tokens] = (1 - weight) * own + weight * ctc + 0.6 * (score(model.ngrams, tokens) + 0.5 * len(tokens))
    found = {tokens: value for tokens, value in n_best(ranked).items() if value > -100}
    assert found == pytest.approx(truth, abs=1e-5)
    assert list(found) == sorted(truth, key=truth.get, reverse=True)


def test_within_the_beam_it_finds_a_text_that_ranking_never_sees():
    model, encoded, lengths = small(vocabulary=6), noise(1, 12), torch.tensor([12])
    wanted = [0, 3, 0, 5, 5, 0, 5, 0, 1, 0, 2, 0]
    model.heads["ctc"].forward = lambda _: 30 * torch.eye(6).double()[None, wanted]
    assert search(model, ctc_weight=0.3, beam_size=4)(encoded, lengths)[0].token_lists() == [[3, 5, 5, 1, 2]]
    assert search(model, beam_size=4)(encoded, lengths)[0].token_lists() != [[3, 5, 5, 1, 2]]
    for kind in ("greedy", "beam"):
        led = search(model, kind=kind, ctc_weight=1.0)(encoded, lengths)[0]
        assert (led.token_lists(), led.frames[0, :5].tolist()) == ([[3, 5, 5, 1, 2]], [1, 3, 6, 8, 10])


@pytest.mark.parametrize("kind", ["greedy", "beam"])
def test_a_head_that_hears_nothing_writes_nothing(kind):
    model = small(vocabulary=6)
    model.heads["ctc"].bias[0] = 50
    found = search(model, kind=kind, ctc_weight=0.8)(noise(2, 5), torch.tensor([5, 2]))[0]
    assert found.token_lists() == [[], []]


def test_with_no_weight_given_it_ranks_the_finished_beam():
    model, encoded, lengths = small(vocabulary=4), noise(2, 6), torch.tensor([6, 5])
    model.joiner.output.bias[0] += 2
    model.heads["ctc"].weight *= 6
    plain, mixed = (search(model, max_symbols_per_frame=1, ctc_weight=w)(encoded, lengths) for w in (0.0, None))
    for item, length in enumerate(lengths):
        own, ctc = n_best(plain, item), every_text(model.heads["ctc"](encoded[item, :length]))
        truth = {tokens: 0.7 * own[tokens] + 0.3 * ctc[tokens] for tokens in own if tokens in ctc}
        assert n_best(mixed, item) == pytest.approx(truth)
        assert list(n_best(mixed, item)) == sorted(truth, key=truth.get, reverse=True) != list(own)
