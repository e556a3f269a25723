"""The searches of a model with durations, against plain loops."""

import math
from collections import defaultdict

import pytest
import torch

from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.searches.beam import beam_search
from asr_app.decoding.searches.greedy import GreedySearch, greedy_search
from tests.decoding.test_beam import lattice, n_best, noise, small

DURATIONS = pytest.mark.parametrize("durations", [[0, 1, 2, 3, 4], [1, 2], [0, 11, 1]])


def cell(model, encoded, tokens, frame):
    logits = lattice(model, encoded[frame : frame + 1], tokens)[0, -1]
    return [part.log_softmax(0) for part in logits.tensor_split([model.joiner.vocabulary])]


def plain_greedy(model, encoded, limit):
    written, frame, here, score = [], 0, 0, 0.0
    while frame < len(encoded):
        by_token, by_duration = cell(model, encoded, [token for token, *_ in written], frame)
        token, duration = int(by_token.argmax()), model.joiner.durations[by_duration.argmax()]
        score += float(by_token.max() + by_duration.max())
        if token:
            written.append((token, frame, duration))
            here += 1
        if step := duration or not token or here == limit:
            frame, here = frame + step, 0
    return written, score


def described(found, item):
    count = found.lengths[item]
    return list(zip(*(x[item, :count].tolist() for x in (found.tokens, found.frames, found.durations)), strict=True))


@DURATIONS
@pytest.mark.parametrize("blank_bias", [0, 3])
def test_greedy_search_equals_a_plain_loop(real_device, durations, blank_bias):
    model, lengths = small("lstm", 5, real_device, durations), torch.tensor([70, 1, 33])
    model.joiner.output.bias[0] += blank_bias
    encoded = noise(3, 70, device=real_device)
    found = greedy_search(model, encoded, lengths, DecodingConfig(max_symbols_per_frame=3))
    for item, length in enumerate(lengths):
        written, score = plain_greedy(model, encoded[item, :length], 3)
        assert (described(found, item), float(found.scores[item])) == (written, pytest.approx(score))


@DURATIONS
def test_a_skip_goes_on_into_the_next_chunk(durations):
    model, encoded, config = small("stateless", 5, durations=durations), noise(1, 60), DecodingConfig()
    search, written = GreedySearch(model, config), []
    state = search.start(1)
    for first in range(0, 60, 3):
        (found,), _, state = search.resume(encoded[:, first : first + 3], torch.tensor([3]), state, [False])
        written += [(token, first + frame, duration) for token, frame, duration in described(found, 0)]
    assert written == plain_greedy(model, encoded[0], 10)[0] != []


@pytest.mark.parametrize(("durations", "frames", "limit"), [([0, 1, 2], 3, 1), ([1, 3], 5, 2), ([3, 0, 1], 3, 2)])
def test_a_wide_beam_equals_exhaustive_search(real_device, durations, frames, limit):
    model, encoded = small("lstm", 3, real_device, durations), noise(1, frames, device=real_device)
    truth, paths = defaultdict(float), [((), 0, 0, 1.0)]
    while paths:
        tokens, frame, here, probability = paths.pop()
        if frame >= frames:
            truth[tokens] += probability
            continue
        by_token, by_duration = (part.exp().tolist() for part in cell(model, encoded[0], tokens, frame))
        for duration, share in zip(durations, by_duration, strict=True):
            if duration:
                paths.append((tokens, frame + duration, 0, probability * share * by_token[0]))
            for token in (1, 2) if here < limit else ():
                after = 0 if duration else here + 1
                paths.append(((*tokens, token), frame + duration, after, probability * share * by_token[token]))
    config = DecodingConfig("beam", limit, beam_size=128)
    found = n_best(beam_search(model, encoded, torch.tensor([frames]), config))
    assert found == pytest.approx({tokens: math.log(total) for tokens, total in truth.items()}, abs=1e-10)
