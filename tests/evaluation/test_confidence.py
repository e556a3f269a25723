import math
from dataclasses import astuple

import numpy as np
import pytest

from asr_app import Word
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import load_test_set
from asr_app.evaluation.confidence import ConfidenceScores, spread_by
from asr_app.evaluation.results import Results
from asr_app.model.calibration import Calibration
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.scoring_rules import scoring_rules
from tests.corpus.corpora import write_audio, write_manifest


def test_auc_and_nce_by_their_definitions():
    scores = ConfidenceScores.of([0.9, 0.6, 0.6, 0.2], [True, True, False, False])
    assert scores.auc == 3.5 / 4
    assert scores.nce == pytest.approx(1 + math.log2(0.9 * 0.6 * 0.4 * 0.8) / 4)
    assert ConfidenceScores.of([0.75] * 4, [True] * 3 + [False]) == ConfidenceScores(0.5, 0)


@pytest.mark.parametrize("are_right", [[], [True, True], [False]])
def test_they_need_right_words_and_wrong_ones(are_right):
    assert ConfidenceScores.of([0.5] * len(are_right), are_right) == ConfidenceScores(None, None)


@pytest.mark.parametrize(
    ("scoring", "written", "expected"),
    [
        ("plain", "Well-known - ok.", [0.1, 0.1, 0.3]),
        ("exact", "Yes, no", [0.1, 0.1, 0.2]),
        ("whisper", "page twenty one now", [0.1, 0.2, 0.4]),
        ("plain", "", []),
    ],
)
def test_each_scored_word_has_the_confidence_of_what_was_written_for_it(scoring, written, expected):
    rules = scoring_rules(scoring, TextNormalizer())
    words = [Word(text, 0, 0, place / 10) for place, text in enumerate(written.split(), 1)]
    assert list(spread_by(rules)(words, rules(written))) == expected


@pytest.mark.parametrize("scoring", ["plain", "exact"])
def test_capitals_and_punctuation_do_not_count_for_or_against_a_confidence(scoring, tmp_path):
    row = {"audio_filepath": str(write_audio(tmp_path / "a.wav")), "text": "yes; on Monday"}
    corpus = load_test_set(DataConfig(test=str(write_manifest(tmp_path / "test.jsonl", [row]))))
    words = [Word("Yes,", 0, 0, 0.9), Word("in", 0, 0, 0.2), Word("monday.", 0, 0, 0.8)]
    results = Results.of(corpus, ["Yes, in monday."], scoring_rules(scoring, TextNormalizer()), words=[words])
    assert results.judged == ([0.9, 0.2, 0.8], [True, False, True])


def test_a_calibration_is_found_again_from_many_words_and_hardly_moved_by_few():
    random, truth, start = np.random.default_rng(0), Calibration(0.6, -1, 0.03), Calibration(0.8, 0.5)
    doubts = 10 ** random.uniform(-7, -0.1, 40000)
    are_right = [random.random() < truth(doubt) for doubt in doubts]
    found = start.refitted([start(doubt) for doubt in doubts], are_right)
    assert astuple(found) == pytest.approx(astuple(truth), rel=0.15)
    assert astuple(start.refitted([], [])) == pytest.approx(astuple(start))
    assert start.refitted([start(0.1)] * 5, [True] * 5)(0.1) == pytest.approx(start(0.1), abs=0.04)


def test_no_word_is_certain():
    assert 0 < Calibration()(1.0) < Calibration()(0.0) < 1
