import functools
import itertools
import random

import numpy as np
import pytest
import torch

from asr_app.recognition.alignment import anchors, best_path
from asr_app.recognition.alignment.anchors import bands, matches
from asr_app.recognition.alignment.lattices import CtcLattice, Prices, TransducerLattice
from tests.factories import micro_model

TOKENS, FRAMES = torch.tensor([3, 3, 5, 2]), 7


@pytest.fixture
def forced(monkeypatch):
    """The path through the whole lattice of one word, with no way round it."""
    monkeypatch.setattr(best_path, "_SKIPPED_TOKEN", 1e3)
    for lattice in (CtcLattice, TransducerLattice):
        monkeypatch.setattr(lattice, "prices", Prices((1e3, 1e3), 0.0, 0.0))
    blocks = [(range(4), 0, 1), (range(4, FRAMES), 0, 1)]
    return lambda lattice: best_path.best_path(lattice, np.array([0, len(TOKENS)]), np.array([1, 1]), blocks)


def test_ctcs_path_is_the_best_of_all_that_spell_the_text(forced):
    logits = 3 * torch.randn(FRAMES, 6)
    spelling = (
        path
        for path in itertools.product([0, 2, 3, 5], repeat=FRAMES)
        if [token for token, _ in itertools.groupby(path) if token] == TOKENS.tolist()
    )
    best = max(spelling, key=lambda path: logits[range(FRAMES), path].sum())
    steps = forced(CtcLattice(torch.nn.Identity(), logits, TOKENS))
    assert list(zip(steps.frames, TOKENS[steps.places], strict=True)) == [pair for pair in enumerate(best) if pair[1]]


@pytest.mark.parametrize("durations", ["[]", "[0,1,2]", "[1,3]"])
@pytest.mark.parametrize("predictor", ["stateless", "lstm"])
@torch.no_grad()
def test_a_transducers_path_is_the_best_of_all(forced, durations, predictor):
    model = micro_model(f"model.durations={durations}", f"model.predictor.kind={predictor}")[0].eval()
    frames, joiner = 3 * torch.randn(FRAMES, 16), model.joiner
    logits = joiner(frames[:, None], joiner.predictor_projection(model.predictor(TOKENS[None])))
    by_token, by_duration = (part.log_softmax(2).tolist() for part in logits.tensor_split([12], 2))

    @functools.cache
    def best(t, u):
        if t >= FRAMES:
            return 0 if (t, u) == (FRAMES, len(TOKENS)) else -np.inf, ()
        lasting = list(zip(joiner.durations, by_duration[t][u], strict=True))
        ways = [(by_token[t][u][0] + p + best(t + d, u)[0], best(t + d, u)[1]) for d, p in lasting or [(1, 0)] if d]
        for d, p in (lasting or [(0, 0)]) if u < len(TOKENS) else ():
            ways.append((by_token[t][u][TOKENS[u]] + p + best(t + d, u + 1)[0], (t, *best(t + d, u + 1)[1])))
        return max(ways)

    steps = forced(TransducerLattice(model, frames, TOKENS))
    assert (steps.score, tuple(steps.frames)) == (pytest.approx(best(0, 0)[0], abs=1e-4), best(0, 0)[1])


@torch.no_grad()
def test_a_long_text_is_read_in_windows_that_change_nothing_for_a_stateless_predictor():
    model, tokens = micro_model()[0].eval(), torch.randint(1, 12, (512,))
    whole = model.joiner.predictor_projection(model.predictor(tokens[None]))[0]
    torch.testing.assert_close(TransducerLattice(model, torch.zeros(1, 16), tokens)._predictor_out, whole)


def test_anchors_pass_long_passages_that_one_side_lacks_even_in_a_repeated_text():
    chance = random.Random(0)
    chapter, unspoken, unwritten = (chance.choices(range(40), k=count) for count in (300, 500, 200))
    written = chapter + unspoken + chapter + chapter
    heard = [-1 if chance.random() < 0.1 else word for word in chapter + chapter + unwritten + chapter]
    truth = {(at, at if at < 300 else at + 500 if at < 600 else at + 300) for at in (*range(600), *range(800, 1100))}
    found = set(matches(heard, written))
    assert len(found & truth) > 700
    assert len(found - truth) < 20
    assert matches([], written) == matches(["x"], ["y"]) == []


def test_bands_overlap_and_stay_narrow_with_no_anchor():
    blocks = list(bands([], 90_000, 10_000))
    assert (blocks[0][1], blocks[-1][2], [f for frames, *_ in blocks for f in frames]) == (0, 10_000, [*range(90_000)])
    assert all(before[1] <= after[1] < before[2] <= after[2] for before, after in itertools.pairwise(blocks))
    assert sum(len(frames) * (last - first) for frames, first, last in blocks) < 3 * anchors._MOST_CELLS
