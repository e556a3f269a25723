"""Training on a styled teacher's labels."""

import json

import pytest

from asr_app import Recognizer
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import load_splits
from asr_app.text.normalizer import TextNormalizer
from asr_app.training.adaptation.student import student_targets
from tests.factories import MICRO
from tests.tones import sentence, speak, write_corpus
from tests.training.runs import assert_identical, run

TAUGHT = ["Do re, Mi.", "Re Mi fa?", "Fa do Mi.", "Do do."]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("student")
    labels = write_corpus(folder / "labels.jsonl", [TextNormalizer()(text) for text in TAUGHT])
    rows = zip(map(json.loads, labels.read_text().splitlines()), TAUGHT, strict=True)
    labels.write_text("".join(json.dumps(row | {"text": text, "styled": True}) + "\n" for row, text in rows))
    own = write_corpus(folder / "own.jsonl", ["re fa mi do", "mi re"])
    own.write_text(own.read_text().replace("re fa mi do", "RE FA MI DO"))
    return labels, own, write_corpus(folder / "valid.jsonl", ["fa fa re", "re re mi"])


@pytest.fixture(scope="module")
def student(data):
    sets = f"data.train=[{data[0]},{data[1]}]", f"data.valid={data[2]}"
    return [*sets, *MICRO, "model.streaming=dynamic", "precision=32-true", "decoding.max_symbols_per_frame=1"]


def test_plain_transcripts_beside_the_teachers_take_its_style(data):
    splits = load_splits(DataConfig(train=[str(data[0]), str(data[1])], valid=str(data[2])), None)
    targets = student_targets(TextNormalizer(), splits)
    assert [targets(text) for text in splits.train.texts()] == [*TAUGHT, "Re fa Mi do.", "Mi re."]


def test_a_student_writes_the_style_is_scored_without_it_and_resumes_exactly(student, tmp_path):
    whole = run(tmp_path / "whole", *student, "trainer.max_steps=3")
    assert (whole.traits.is_styled, whole.hypothesis_rules("Do, Mi?")) == (True, "do mi")
    assert set("DM,.?") <= set(whole.tokenizer.pieces())
    run(tmp_path / "halves", *student, "trainer.max_steps=1")
    assert_identical(run(tmp_path / "halves", *student, "trainer.max_steps=3"), whole)


def test_the_style_can_be_declined(student, tmp_path):
    plain = run(tmp_path, *student, "tokenizer.styled=false", "trainer.max_steps=1")
    assert (plain.traits.is_styled, set("DM,.?") & set(plain.tokenizer.pieces())) == (False, set())


def test_a_tuned_student_keeps_its_style_and_its_way_of_streaming(student, data, tmp_path):
    run(tmp_path / "first", *student, "trainer.max_steps=1")
    tuning = [f"data.train={data[1]}", f"data.valid={data[2]}", f"init_from={tmp_path}/first", "trainer.max_steps=1"]
    tuned = run(tmp_path / "tuned", *tuning, "precision=32-true")
    assert (tuned.traits.is_styled, tuned.training.defaults["adaptation.keep_style"]) == (True, True)
    assert (tuned.model.streams, tuned.model.is_causal) == (True, False)


def test_a_run_ends_by_calibrating_on_validation(tone_model, data, tmp_path):
    valid = write_corpus(tmp_path / "valid.jsonl", [sentence(8, seed) for seed in range(20, 30)])
    valid.write_text(valid.read_text().replace("mi", "re"))  # So a quarter of its sure words are wrong.
    sets = f"data.train={data[1]}", f"data.valid={valid}"
    run(tmp_path / "run", *sets, f"init_from={tone_model}", "trainer.max_steps=1", concludes=True)
    (before,), (after,) = (
        Recognizer.load(each).transcribe(speak("do")[0], 16000) for each in (tone_model, tmp_path / "run")
    )
    assert before.words[0].confidence > 0.98
    assert after.words[0].confidence == pytest.approx(0.8, abs=0.1)
