"""What a run leaves when it ends, and what of that may be handed on."""

import shutil
import zlib

import pytest
import torch

import asr_app
from asr_app.checkpoint.file import BEST, LAST, load_checkpoint
from asr_app.checkpoint.text_files import TEXT_FOLDER
from asr_app.corpus.demo import demo_corpus
from tests.training.runs import ROOT, last

WITH_LM = ["decoding.lm=train", "decoding.beam_size=2", "trainer.max_steps=2", "logger=csv"]


@pytest.fixture(scope="module")
def finished(micro, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    # A weight that is given keeps the language model in the final settings of an untrained model.
    return asr_app.fit(*micro, *WITH_LM, "decoding.lm_bonus=0.25", f"run_dir={folder}")


def leaves(tree):
    if isinstance(tree, dict):
        return [leaf for value in tree.values() for leaf in leaves(value)]
    return [tree]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", [BEST, LAST])
def test_no_checkpoint_holds_the_training_text_or_its_checksums(finished, name):
    run = load_checkpoint(finished.run_dir)
    sentence = demo_corpus("train")[0].text
    secrets = {zlib.crc32(sentence.encode()) >> 1, *run.training_words.tolist()}
    stored = leaves(torch.load(finished.run_dir / name))
    tables = [leaf for leaf in stored if isinstance(leaf, torch.Tensor) and not leaf.is_floating_point()]
    assert not secrets & {number for table in tables for number in table.flatten().tolist()}
    assert len(run.language_model.units) not in [len(table) for table in tables]
    assert sentence not in str([leaf for leaf in stored if not isinstance(leaf, torch.Tensor)])


def test_the_folder_has_the_language_model_and_the_file_alone_says_that_it_has_none(finished, log):
    run = load_checkpoint(finished.run_dir)
    assert (run.decoding["lm"], "no language model" in log.text) == ("stored", False)
    alone = load_checkpoint(finished.run_dir / BEST)
    assert (alone.decoding["lm"], alone.language_model, alone.training_words) == (None, None, None)
    assert alone.decoding == run.decoding_alone
    assert "best settings found without one" in log.text


def test_a_finished_run_is_only_read_whatever_its_decoding_keys(finished, micro, tmp_path, log):
    folder = shutil.copytree(finished.run_dir, tmp_path / "copy")
    before = files(folder)
    again = asr_app.fit(*micro, *WITH_LM, "decoding.lm=null", f"run_dir={folder}")
    assert (files(folder), again.valid_wer) == (before, finished.valid_wer)
    assert "change nothing in a finished run" in log.text


def test_a_run_resumes_without_its_text_files(finished, micro, tmp_path):
    folder = shutil.copytree(finished.run_dir, tmp_path / "copy", ignore=shutil.ignore_patterns(TEXT_FOLDER.name))
    assert load_checkpoint(folder).decoding["lm"] is None
    asr_app.fit(*micro, *WITH_LM, "trainer.max_steps=3", f"run_dir={folder}")
    assert last(folder).training.progress["step"] == 3


def test_the_untuned_settings_win_where_the_tuned_ones_are_worse(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "stored_runs" / "v2", tmp_path / "copy"))
    data = ["data.train=speech.jsonl", "data.valid=speech.jsonl", "optimizer.lr=1e-9", "trainer.max_steps=1"]
    # Only the largest bonus is on offer, with which the search babbles.
    monkeypatch.setattr(
        "asr_app.training.adaptation.decoding_weights._GRID",
        {"ctc_weight": [0.0], "lm_weight": [9.0], "lm_bonus": [99.0]},
    )
    result = asr_app.fit("init_from=run", "run_dir=tuned", "decoding.lm=train", "decoding.beam_size=2", *data)
    assert (result.valid_wer, load_checkpoint(result.run_dir).decoding["lm_weight"]) == (0, 0.3)


def test_a_start_that_is_not_scored_gets_the_true_reason(finished, corpus, tmp_path, log):
    quick = ["trainer.max_steps=1", "decoding=greedy", "decoding.max_symbols_per_frame=1", "logger=csv"]
    asr_app.fit(*corpus, *quick, f"init_from={finished.run_dir}", f"run_dir={tmp_path}")
    assert "the starting model is not scored, as only a pretrained one" in log.text


@pytest.mark.parametrize("name", ["train.log", "metrics.csv", "config.yaml"])
def test_a_new_run_writes_over_no_file_that_it_did_not_make(micro, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match=f"{name} exists, and would be overwritten"):
        asr_app.fit(*micro, f"run_dir={tmp_path}")
    assert files(tmp_path) == {tmp_path / name: b"mine"}


def test_an_adapted_run_of_format_2_opens_whole_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(ROOT / "tests" / "stored_runs" / "v2_adapted", tmp_path / "copy"))
    overrides, said = (folder / "overrides").read_text().split(), (folder / "speech.txt").read_text().strip()
    old, new = torch.load("run" / LAST), last(folder / "run")
    assert new.training.defaults == old["adaptation"]["defaults"]
    torch.testing.assert_close(new.training.start.weights, old["adaptation"]["start"]["weights"], rtol=0, atol=0)
    alone = load_checkpoint("run" / BEST)
    assert (len(alone.language_model.units), alone.training_words.tolist()) == (
        len(old["language_model"]["units"]),
        old["training_words"].tolist(),
    )
    assert asr_app.Recognizer.load("run" / BEST).transcribe("speech.flac")[0].text == said

    before = files(folder / "run" / "checkpoints")
    assert asr_app.fit(*overrides, "run_dir=run", "trainer.max_epochs=2").valid_wer == 0
    assert files(folder / "run" / "checkpoints") == before
    with pytest.raises(ValueError, match=r"adaptation\.lora_rank was 2"):
        asr_app.fit(*overrides, "run_dir=run", "adaptation.lora_rank=3")
    asr_app.fit(*overrides, "run_dir=run", "trainer.max_epochs=3")
    assert last(folder / "run").training.progress["updates"] == 3
    assert "language_model" not in torch.load("run" / BEST)
