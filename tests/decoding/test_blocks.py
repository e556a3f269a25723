"""The searches as a GPU runs them: in blocks of steps, all of one shape."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_unflatten

from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.hypotheses import on_host
from asr_app.decoding.scorers.ctc_prefix import CtcPrefixScorer
from asr_app.decoding.scorers.hotwords import Hotwords
from asr_app.decoding.scorers.language_model import LanguageModel
from asr_app.decoding.searches import beam, greedy, prefix_tree
from asr_app.text.ngrams import estimate
from tests.decoding.test_beam import noise, small
from tests.waits import counting_waits

LENGTHS = torch.tensor([90, 1, 33, 64])
CONFIG = DecodingConfig("beam", 3, blank_penalty=0.3, beam_size=3)
HOTWORDS = Hotwords({"ab": 2}, [b"", b" ", b"a", b"b", b"c"], torch.device("cpu"))
LM = LanguageModel(estimate([[1, 2, 3], [2, 2, 4, 1]], 5, 3), 0.3, 1.0, torch.device("cpu"))
SEARCHES = {
    "greedy": lambda model, encoded: [greedy.greedy_search(model, encoded, LENGTHS, CONFIG)],
    "beam": lambda model, encoded: beam.beam_search(model, encoded, LENGTHS, CONFIG, [HOTWORDS]),
    "greedy with a language model": lambda model, encoded: [greedy.greedy_search(model, encoded, LENGTHS, CONFIG, LM)],
    "beam with all scorers": lambda model, encoded: beam.beam_search(
        model, encoded, LENGTHS, CONFIG, [LM, CtcPrefixScorer(model.heads["ctc"](encoded), LENGTHS, 0.3)]
    ),
}


def described(ranked):
    return [
        (found.token_lists(), found.frames[found.tokens != 0].tolist(), pytest.approx(found.scores.tolist(), abs=1e-9))
        for found in ranked
    ]


def as_on_a_gpu(monkeypatch):
    for module in (beam, greedy, prefix_tree):
        monkeypatch.setattr(module, "steps_per_block", lambda _: 16)


def replayed(step):
    """Records the first call's operations, as a CUDA graph would, and only replays them from then on."""
    recorded = []

    def call(*arguments):
        leaves, layout = tree_flatten(arguments)
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

        def of_tensors(*given):
            rest = iter(given)
            return step(*tree_unflatten([next(rest) if isinstance(x, torch.Tensor) else x for x in leaves], layout))

        if not recorded:
            recorded.extend([make_fx(of_tensors)(*(x.clone() for x in tensors)), [(x.shape, x.dtype) for x in tensors]])
        assert [(x.shape, x.dtype) for x in tensors] == recorded[1]
        return recorded[0](*(x.contiguous() for x in tensors))

    return call


@pytest.mark.parametrize(("kind", "durations"), [("stateless", []), ("lstm", [0, 1, 2])])
@pytest.mark.parametrize("name", SEARCHES)
def test_blocks_of_one_recorded_step_give_the_same_results(monkeypatch, kind, durations, name):
    model, encoded = small(kind, 5, durations=durations), noise(4, 90)
    model.joiner.output.bias[0] += 1
    expected = SEARCHES[name](model, encoded)
    as_on_a_gpu(monkeypatch)
    monkeypatch.setattr(beam.BeamSearch, "_step", replayed(beam.BeamSearch._step))
    monkeypatch.setattr(greedy.GreedySearch, "_step", replayed(greedy.GreedySearch._step))
    found = on_host(SEARCHES[name](model, encoded))
    assert [row[:2] for row in described(found)] == [row[:2] for row in described(expected)]
    assert [each.scores.tolist() for each in found] == [row[2] for row in described(expected)]
    assert expected[0].lengths.sum() > 10


@pytest.mark.parametrize("name", SEARCHES)
def test_the_host_waits_once_for_a_block(monkeypatch, name):
    model, encoded = small(vocabulary=5), noise(4, 90)
    with counting_waits() as each_step:
        SEARCHES[name](model, encoded)
    as_on_a_gpu(monkeypatch)
    with counting_waits() as in_blocks:
        SEARCHES[name](model, encoded)
    assert 0 < len(in_blocks) <= len(each_step) / 12 + 4
