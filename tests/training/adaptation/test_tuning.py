"""Runs that start from a tiny Parakeet, with its defaults."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest
import torch
import yaml

import asr_app
from asr_app import Recognizer
from asr_app.checkpoint.archive import read_archive
from asr_app.checkpoint.file import BEST, LAST, PREVIOUS, load_checkpoint
from asr_app.checkpoint.text_files import TARGETS
from asr_app.errors import UserError
from asr_app.training.adaptation import teacher
from tests.factories import write_manifest
from tests.pretrained_models import save_parakeet
from tests.training.runs import assert_identical, finish, last, launched, learnt

FIXED = "encoder.pretrained.layers.0.feed_forward1.linear1.weight"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    torch.manual_seed(1)
    folder = tmp_path_factory.mktemp("tuning")
    save_parakeet(folder / "parakeet", is_tdt=True)
    write_manifest(folder / "train.jsonl", range(4), lambda text: f"{text} é ŋ".upper())
    write_manifest(folder / "valid.jsonl", [4])
    return folder


def settings(home, folder, *overrides):
    data = [f"data.{name}={home / name}.jsonl" for name in ("train", "valid")]
    quick = ["precision=32-true", "batch.max_seconds=4", "decoding.max_symbols_per_frame=1", "logger=csv"]
    quick += ["trainer.accelerator=cpu"]
    return [f"init_from={home / 'parakeet'}", f"run_dir={folder}", *data, *quick, "trainer.max_epochs=2", *overrides]


@pytest.fixture(scope="module")
def run(home):
    asr_app.fit(*settings(home, home / "run"))
    return home / "run"


@pytest.mark.parametrize(("overrides", "is_styled"), [([], True), (["text.case=lower"], False)])
def test_targets_have_the_teachers_style_and_references_do_not(home, tmp_path, monkeypatch, overrides, is_styled):
    def transcripts(model, checkpoint, recipe, corpus, *_):
        return {label: label.lower().replace(" ", ", ") + "." for label in corpus.texts()}

    monkeypatch.setattr(teacher, "_transcripts", transcripts)
    module, data = asr_app.build(*settings(home, tmp_path, *overrides))
    batch = data.largest_batches()[0]
    target = module.origin.tokenizer.decode(batch.targets[0, : batch.target_lengths[0]].tolist())
    assert batch.texts[0].endswith(" é ŋ")
    assert target == (batch.texts[0].replace(" ", ", ") + "." if is_styled else batch.texts[0])


def test_the_teacher_writes_what_the_starting_model_does(home, tmp_path, monkeypatch):
    heard, styler = {}, teacher.Styler
    monkeypatch.setattr(teacher, "Styler", lambda *given: heard.update(given[0]) or styler(*given))
    asr_app.build(*settings(home, tmp_path, "adaptation.cache=false"))
    rows = [json.loads(line) for line in (home / "train.jsonl").read_text().splitlines()]
    start = Recognizer.load(home / "parakeet", decoding={"max_symbols_per_frame": 1})
    assert [heard[row["text"]] for row in rows] == [
        start.transcribe(home / row["audio_filepath"])[0].text for row in rows
    ]


def test_missing_characters_are_added_and_change_nothing_that_it_wrote(home, tmp_path, log):
    asr_app.build(*settings(home, tmp_path))[0].save(tmp_path / "start.ckpt")
    assert "lacks 2 characters of the training text, which are added: 'é' (4), 'ŋ' (4)." in log.text
    before, after = (load_checkpoint(path) for path in (home / "parakeet", tmp_path / "start.ckpt"))
    assert after.tokenizer.pieces() == [*before.tokenizer.pieces(), "é", "ŋ", "É", "Ŋ"]
    assert after.tokenizer.encode("one tone") == before.tokenizer.encode("one tone")
    assert after.tokenizer.decode(after.tokenizer.encode("Éŋ oné")) == "Éŋ oné"
    texts = [
        Recognizer.load(path).transcribe(home / "0.wav")[0].text
        for path in (home / "parakeet", tmp_path / "start.ckpt")
    ]
    assert texts[0] == texts[1] != ""


def test_it_resumes_exactly_with_the_targets_that_it_began_with(home, run, tmp_path, monkeypatch, log):
    asr_app.fit(*settings(home, tmp_path, "trainer.max_steps=1"))
    assert re.search(r"needs about [\d.]+ GB of memory, and [\d.]+ GB of disk", log.text)
    monkeypatch.delattr(teacher, "_transcripts")
    asr_app.fit(*settings(home, tmp_path))
    assert_identical(last(tmp_path), last(run))
    assert (tmp_path / TARGETS).read_bytes() == (run / TARGETS).read_bytes()


def test_its_config_has_the_defaults_that_it_took(run):
    written = yaml.safe_load((run / "config.yaml").read_text())
    assert written["adaptation"] == {
        "method": "lora",
        "layers": 1,
        "lr": 0.01,
        "lora_rank": 16,
        "cache": True,
        "keep_style": True,
    }
    assert (written["decoding"]["lm"], written["loss"]["ctc_weight"]) == (None, 0)


def test_only_the_best_checkpoint_holds_the_fixed_weights_and_it_opens_alone(home, run, tmp_path):
    holders = [path.name for path in run.glob("checkpoints/*") if FIXED in read_archive(path)["weights"]]
    assert holders == [BEST.name]
    for name in (LAST, PREVIOUS):
        assert load_checkpoint(run / name).weights[FIXED].equal(load_checkpoint(home / "parakeet").weights[FIXED])
    alone = Recognizer.load(shutil.copy(run / BEST, tmp_path))
    assert alone.transcribe(home / "0.wav")[0].text == Recognizer.load(run).transcribe(home / "0.wav")[0].text


def test_without_its_best_checkpoint_a_run_reads_them_from_its_start_or_says_what_it_needs(home, run, tmp_path, log):
    source = shutil.copytree(home / "parakeet", tmp_path / "source")
    own = settings(home, tmp_path / "run", f"init_from={source}")
    asr_app.fit(*own, "trainer.max_steps=1")
    (tmp_path / "run" / BEST).write_bytes(b"damaged")
    asr_app.fit(*own)
    assert f"so they are read from {source}" in log.text
    shutil.rmtree(source)
    assert_identical(last(tmp_path / "run"), last(run))
    (tmp_path / "run" / BEST).unlink()
    with pytest.raises(UserError, match=r"The rest are in the run's best\.ckpt; put that beside it"):
        last(tmp_path / "run")


def test_checkpoints_that_cannot_fit_are_refused_before_any_speech_is_heard(home, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    monkeypatch.delattr(teacher, "_transcripts")
    with pytest.raises(UserError, match="choose a run_dir on another disk"):
        asr_app.fit(*settings(home, tmp_path))


def test_of_the_predictor_and_the_joiner_only_the_added_rows_learn(home, run, tmp_path):
    start, trained = asr_app.build(*settings(home, tmp_path))[0].model.state_dict(), last(run).weights
    old = len(load_checkpoint(home / "parakeet").tokenizer)
    for name in (name for name in start if not name.startswith("encoder.")):
        rows = (start[name] != trained[name]).reshape(len(start[name]), -1).any(1).nonzero()[:, 0].tolist()
        is_by_token = name.startswith(("predictor.embedding.", "joiner.output."))
        assert {old, old + 1} <= {*rows} <= {*range(old, old + 4)} if is_by_token else not rows


def test_a_part_that_is_thawed_on_resuming_learns_and_the_start_stays_whole(home, run, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    asr_app.fit(*settings(home, tmp_path / "run", "trainer.max_epochs=3", "optimizer.freeze=[]"))
    name, stored = "predictor.lstm.weight_hh_l0", last(tmp_path / "run")
    first = load_checkpoint(home / "parakeet").weights[name]
    assert stored.training.start.weights[name].equal(first)
    assert not stored.weights[name].equal(first)


def test_a_tuned_model_keeps_its_language_and_hands_it_on(home, tmp_path):
    asr_app.fit(*settings(home, tmp_path / "french", "decoding.language=fr", "trainer.max_steps=1"))
    assert Recognizer.load(tmp_path / "french" / BEST).decoding.language == "fr"
    again = settings(home, tmp_path / "again", f"init_from={tmp_path / 'french'}")
    assert asr_app.build(*again)[0].origin.decoding["language"] == "fr"
    assert asr_app.build(*again, "decoding.language=auto")[0].origin.decoding["language"] is None


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true"])
def test_it_tunes_in_half_precision_and_still_stores_the_fixed_weights_once(home, tmp_path, precision):
    asr_app.fit(*settings(home, tmp_path, f"precision={precision}", "trainer.max_steps=2"))
    assert last(tmp_path).training.progress["updates"] == 2
    assert FIXED not in read_archive(tmp_path / LAST)["weights"]


@pytest.mark.slow
def test_two_ranks_learn_what_one_does(home, tmp_path):
    ranks = settings(home, tmp_path / "two", "precision=64-true", "trainer=ddp", "trainer.devices=2")
    with launched("-m", "asr_app.train", *ranks) as job:
        finish(job)
    asr_app.fit(*settings(home, tmp_path / "one", "precision=64-true", "trainer.accumulate_grad_batches=2"))
    torch.testing.assert_close(learnt(last(tmp_path / "two")), learnt(last(tmp_path / "one")), rtol=1e-6, atol=1e-8)
