"""Training on a styled teacher's labels."""

import json
from dataclasses import replace

import pytest

from asr_app.checkpoint.file import load_checkpoint
from asr_app.cli.training import as_typed
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import load_splits
from asr_app.errors import UserError
from asr_app.model.calibration import Calibration
from asr_app.progress import quietly
from asr_app.text.normalizer import TextNormalizer
from asr_app.training.adaptation.student import student_targets
from asr_app.training.run import train
from tests.factories import MICRO, recipe
from tests.tones import write_corpus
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
    typed = as_typed(recipe(*tuning, "model.streaming=true"), [*tuning, "model.streaming=true"])
    with pytest.raises(UserError, match=r"which has model\.streaming=dynamic"):
        train(replace(typed, run_dir=str(tmp_path / "other")), quietly)


def test_a_run_ends_by_calibrating_on_validation(student, tmp_path):
    run(tmp_path, *student, "trainer.max_steps=1", "decoding.blank_penalty=9", concludes=True)
    calibration = load_checkpoint(tmp_path).traits.calibration
    assert calibration(0.5) < Calibration()(0.5)  # An untrained model's words are all wrong.
