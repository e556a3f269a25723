import itertools
import math
from collections import defaultdict

import pytest
import torch

from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.scorers.hotwords import Hotwords
from asr_app.decoding.searches.beam import beam_search
from asr_app.decoding.searches.greedy import greedy_search
from asr_app.loss import rnnt_loss
from tests.factories import micro_model

PREDICTORS = pytest.mark.parametrize("kind", ["stateless", "lstm"])


def small(kind="stateless", vocabulary=3, device="cpu", durations=()):
    model = (
        micro_model(f"model.predictor.kind={kind}", f"model.durations={list(durations)}", vocabulary=vocabulary)[0]
        .eval()
        .to(device, torch.float64)
    )
    model.joiner.output.weight.data *= 4
    return model.requires_grad_(False)


def noise(*shape, device="cpu"):
    return torch.randn(*shape, 16, dtype=torch.float64).to(device)


def lattice(model, encoded, tokens):
    predicted = model.predictor(torch.tensor([tokens], dtype=torch.int64, device=encoded.device))[0]
    joiner = model.joiner
    return joiner(joiner.encoder_projection(encoded)[:, None], joiner.predictor_projection(predicted)[None])


def exhaustive(model, encoded, limit, blank_penalty):
    """Every text's probability, by walking each path that writes at most `limit` tokens in a frame."""
    bursts = [burst for size in range(limit + 1) for burst in itertools.product([1, 2], repeat=size)]
    totals = defaultdict(float)
    for path in itertools.product(bursts, repeat=len(encoded)):
        tokens = sum(path, ())
        logits = lattice(model, encoded, tokens)
        logits[..., 0] -= blank_penalty
        table, written, probability = logits.softmax(2).tolist(), 0, 1.0
        for frame, burst in enumerate(path):
            for token in (*burst, 0):
                probability *= table[frame][written][token]
                written += token != 0
        totals[tokens] += probability
    return totals


def n_best(ranked, item=0):
    pairs = ((tuple(found.token_lists()[item]), float(found.scores[item])) for found in ranked)
    return {tokens: score for tokens, score in pairs if score > -math.inf}


@PREDICTORS
@pytest.mark.parametrize(("frames", "limit", "blank_penalty"), [(1, 3, 0), (4, 1, 0), (3, 2, 0), (2, 2, 1.5)])
def test_a_wide_beam_equals_exhaustive_search(real_device, kind, frames, limit, blank_penalty):
    model, encoded = small(kind, device=real_device), noise(1, frames, device=real_device)
    truth = exhaustive(model, encoded[0], limit, blank_penalty)
    config = DecodingConfig("beam", limit, blank_penalty, beam_size=200)
    found = n_best(beam_search(model, encoded, torch.tensor([frames]), config))
    assert list(found) == sorted(truth, key=truth.get, reverse=True)
    assert found == pytest.approx({tokens: math.log(total) for tokens, total in truth.items()}, abs=1e-10)


@PREDICTORS
def test_a_narrow_beam_gives_distinct_texts_and_never_overstates_them(kind):
    model, encoded = small(kind, 6), noise(1, 20)
    found = n_best(beam_search(model, encoded, torch.tensor([20]), DecodingConfig("beam", 5, beam_size=4)))
    assert len(found) == 4
    for tokens, score in found.items():
        sizes = torch.tensor([20]), torch.tensor([len(tokens)])
        assert score <= 1e-9 - rnnt_loss(lattice(model, encoded[0], tokens)[None], torch.tensor([tokens]), *sizes, 0)


@PREDICTORS
@pytest.mark.parametrize("boosted", [False, True])
@pytest.mark.parametrize("durations", [[], [0, 1, 2, 4]])
def test_results_do_not_depend_on_the_batch(real_device, kind, boosted, durations):
    model, config = small(kind, 5, real_device, durations), DecodingConfig("beam", 2, beam_size=3)
    hotwords = [Hotwords({"ab": 2, "c a": 3}, [b"", b" ", b"a", b"b", b"c"], real_device)] if boosted else []
    encoded, lengths = noise(4, 25, device=real_device), torch.tensor([25, 1, 9, 18])
    together = beam_search(model, encoded, lengths, config, hotwords)
    for item, length in enumerate(lengths):
        alone = beam_search(model, encoded[None, item, :length], length[None], config, hotwords)
        assert n_best(together, item) == pytest.approx(n_best(alone), abs=1e-10)
        count = int(alone[0].lengths)
        assert torch.equal(together[0].frames[item, :count], alone[0].frames[0, :count])


@PREDICTORS
def test_a_beam_of_one_is_greedy(kind):
    model, encoded, lengths = small(kind, 6), noise(3, 30), torch.tensor([30, 4, 17])
    model.joiner.output.bias[0] += 2
    config = DecodingConfig("beam", 3, beam_size=1)
    (beam,), greedy = beam_search(model, encoded, lengths, config), greedy_search(model, encoded, lengths, config)
    assert beam.token_lists() == greedy.token_lists() != [[], [], []]
    written = greedy.tokens != 0
    assert torch.equal(beam.frames[written], greedy.frames[written])


@pytest.mark.parametrize("search", [greedy_search, lambda *arguments: beam_search(*arguments)[0]])
def test_a_blank_penalty_writes_more(search):
    model, encoded = small(vocabulary=6), noise(2, 30)
    model.joiner.output.bias[0] += 2
    configs = (DecodingConfig("auto", 2, penalty) for penalty in (-3, 0, 3))
    less, plain, more = (search(model, encoded, torch.tensor([30, 30]), config).lengths.sum() for config in configs)
    assert less < plain < more


@pytest.mark.parametrize(("blank_bias", "counts"), [(-1e4, [28, 8]), (1e4, [0, 0]), (math.nan, [0, 0])])
def test_the_search_ends_if_the_model_never_or_always_says_blank(blank_bias, counts):
    model = small(vocabulary=12)
    model.joiner.output.bias[0] = blank_bias
    best = beam_search(model, noise(2, 7), torch.tensor([7, 2]), DecodingConfig("beam", 4))[0]
    assert best.lengths.tolist() == counts
