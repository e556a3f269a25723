import random

import pytest
import torch

from asr_app import metrics
from asr_app.metrics import ErrorCounts, word_errors


def sentences(seed, fewest=0):
    dice = random.Random(seed)
    return [" ".join(dice.choices(["a", "an", "né", "語", "𝄞x"], k=dice.randint(fewest, 9))) for _ in range(60)]


def test_totals_equal_jiwers(real_device):
    jiwer = pytest.importorskip("jiwer")
    found, wanted = sentences(0), sentences(1, fewest=1)
    assert word_errors(found, wanted, real_device).rate == jiwer.wer(wanted, found)
    for metric, peer in ((metrics.WordErrorRate(), jiwer.wer), (metrics.CharErrorRate(), jiwer.cer)):
        metric.to(real_device).update(found[:25], wanted[:25])
        metric.update(found[25:], wanted[25:])
        assert metric.counts().rate == peer(wanted, found)
        assert metric.compute().item() == pytest.approx(peer(wanted, found))


def test_counts_by_kind(device):
    counts = word_errors(["the  cat\tsat on it ", "dog"], ["the bat sat on", "a big dog"], device)
    assert counts == ErrorCounts(insertions=1, deletions=2, substitutions=1, reference_length=7)


@pytest.mark.parametrize(
    ("found", "wanted", "counts", "rate"),
    [
        (["a b"], [""], (2, 0, 0, 0), 2),
        ([""], ["a b"], (0, 2, 0, 2), 1),
        ([""], [" "], (0,) * 4, 0),
        ([], [], (0,) * 4, 0),
    ],
)
def test_empty_texts_divide_nothing_by_zero(found, wanted, counts, rate):
    assert word_errors(found, wanted) == ErrorCounts(*counts)
    assert word_errors(found, wanted).rate == rate


def test_metric_state_stays_integer_in_a_half_model():
    pytest.importorskip("torchmetrics")
    metric = torch.nn.ModuleList([metrics.WordErrorRate()]).bfloat16()[0]
    assert metric(["a"] * 300 + ["b"], ["a"] * 301).item() == pytest.approx(1 / 301)
    assert metric.counts() == ErrorCounts(0, 0, 1, 301)
    metric.reset()
    assert metric.counts() == ErrorCounts(0, 0, 0, 0)


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="put a single string in a list"):
        word_errors("a b", "a c")
    with pytest.raises(ValueError, match="1 hypotheses but 2 references"):
        word_errors(["a"], ["a", "b"])
    with pytest.raises(TypeError, match=r"references\[1\] must be a string"):
        word_errors(["a", "b"], ["a", None])
