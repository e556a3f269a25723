import os
import resource
import shutil
import signal

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from asr_app.checkpoint.file import BEST, FORMAT_VERSION, LAST, PREVIOUS, load_checkpoint
from asr_app.errors import UserError
from tests.factories import write_manifest
from tests.training.faults import Interrupt, Terminate
from tests.training.runs import ROOT, assert_identical, curves, finish, last, launched, run, wait_for

LENGTH = "trainer.max_epochs=3"


@pytest.fixture(scope="module")
def unbroken(micro, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run(folder, *micro, LENGTH, concludes=True)
    return folder


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "copy")


def contents(folder):
    return {path: path.read_bytes() for path in (folder / "checkpoints").iterdir()}


def test_a_run_leaves_checkpoints_settings_and_curves(unbroken):
    drawn, best = curves(unbroken), load_checkpoint(unbroken)
    names = ["loss", "gradient_norm", "learning_rate", "skips", "audio_seconds_per_second", "peak_memory_mib"]
    assert set(drawn) == {*(f"train/{name}" for name in names), "valid/loss", "valid/wer", "valid/cer"}
    assert len(drawn["valid/wer"]) == 3
    assert last(unbroken).training.progress["best_wer"] * 100 == pytest.approx(min(drawn["valid/wer"]))
    assert best.training is None
    assert not torch.equal(best.weights["joiner.output.bias"], best.averaged_weights["joiner.output.bias"])
    assert "max_epochs: 3" in (unbroken / "config.yaml").read_text()
    assert b"hyp: " in next((unbroken / "tensorboard").glob("events*")).read_bytes()


@pytest.mark.parametrize(("precision", "workers"), [("32-true", 2), ("16-mixed", 0), ("bf16-true", 0)])
def test_a_run_stopped_at_every_step_ends_bit_identical(micro, tmp_path, precision, workers):
    settings = [*micro, f"precision={precision}", "precision.growth_interval=2", "trainer.max_epochs=2"]
    settings += ["trainer.accumulate_grad_batches=2"]
    handler = signal.getsignal(signal.SIGINT)
    whole = run(tmp_path / "whole", *settings)
    for step in range(1, whole.training.progress["step"] + 1):
        fault = (Terminate, Interrupt)[step % 2](step)
        with pytest.raises(SystemExit, match=str(128 + fault.number)):
            run(tmp_path / "broken", *settings, f"data.workers={workers}", callbacks=[fault])
        assert last(tmp_path / "broken").training.progress["step"] == step
    resumed = run(tmp_path / "broken", *settings)
    assert_identical(resumed, whole)
    assert resumed.training.progress == whole.training.progress
    assert resumed.training.scaler == whole.training.scaler
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize("hook", ["on_validation_start", "on_validation_end"])
def test_a_signal_during_validation_saves_the_raw_weights_and_stops(micro, unbroken, tmp_path, hook):
    fault = LambdaCallback(**{hook: lambda *_: os.kill(os.getpid(), signal.SIGTERM)})
    with pytest.raises(SystemExit, match="143"):
        run(tmp_path, *micro, "trainer.max_epochs=1", callbacks=[fault])
    assert last(tmp_path).training.progress["step"] > 0
    assert_identical(run(tmp_path, *micro, LENGTH), last(unbroken))


def test_smaller_batches_start_the_epoch_again(micro, tmp_path, caplog):
    caplog.set_level("INFO", "asr_app")
    run(tmp_path, *micro, "trainer.max_steps=2")
    seen = []
    witness = LambdaCallback(on_train_batch_start=lambda _trainer, _module, batch, _index: seen.extend(batch.ids))
    run(tmp_path, *micro, "batch.max_seconds=4", "trainer.max_epochs=1", callbacks=[witness])
    assert len(seen) == len(set(seen)) == 14
    assert "epoch 1 starts again" in (tmp_path / "train.log").read_text()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_of_every_format_version_resumes(tmp_path, monkeypatch, version):
    folder = shutil.copytree(ROOT / "tests" / "stored_runs" / f"v{version}", tmp_path / "copy")
    monkeypatch.chdir(folder)
    before = last(folder / "run").training.progress
    overrides = [*(folder / "overrides").read_text().split(), f"trainer.max_epochs={before['epoch'] + 1}"]
    assert run(folder / "run", *overrides).training.progress["updates"] == before["updates"] + 1
    assert curves(folder / "run")["valid/wer"] == [0]


def test_a_run_can_be_extended(micro, unbroken, tmp_path):
    run(tmp_path, *micro, "trainer.max_steps=2")
    run(tmp_path, *micro, "trainer.max_epochs=1")
    assert_identical(run(tmp_path, *micro, LENGTH), last(unbroken))


def test_a_finished_run_is_not_trained_again(micro, copy):
    before = contents(copy)
    run(copy, *micro, LENGTH, callbacks=[Terminate(*range(99))], concludes=True)
    assert contents(copy) == before


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-100], lambda data: data[:9000] + b"?" + data[9001:], lambda _: b""]
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(micro, unbroken, copy, caplog, damage):
    (copy / LAST).write_bytes(damage((copy / LAST).read_bytes()))
    assert_identical(run(copy, *micro, LENGTH), last(unbroken))
    assert f"{copy / LAST} is damaged" in caplog.text
    assert (copy / LAST).with_suffix(".damaged").exists()


def test_a_run_killed_between_the_renames_of_a_save_resumes(micro, unbroken, copy):
    (copy / LAST).rename((copy / LAST).with_suffix(".ckpt.partial"))
    assert_identical(run(copy, *micro, LENGTH), last(unbroken))


def test_a_full_disk_is_reported_and_loses_no_checkpoint(micro, copy):
    before, limits = contents(copy), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"could not be written .*File too large"):
            run(copy, *micro, "trainer.max_epochs=4")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(copy) == before


@pytest.mark.parametrize(
    "change",
    ["model.joiner.width=32", "tokenizer.kind=word", "text.case=upper", "seed=1", "loss.ctc_weight=0", "loss=pruned"],
)
def test_a_change_that_would_corrupt_the_run_is_refused_by_name(micro, copy, change):
    before = contents(copy), (copy / "config.yaml").read_text()
    with pytest.raises(UserError, match=f"holds another run: {change.split('=')[0]}"):
        run(copy, *micro, change)
    assert (contents(copy), (copy / "config.yaml").read_text()) == before


def test_the_corpus_may_move_but_not_change(micro, copy, tmp_path):
    moved = write_manifest(tmp_path / "moved.jsonl", range(14))
    changes = [f"data.train={moved}", "precision=bf16-mixed", "loss=full", "trainer.max_epochs=4"]
    assert run(copy, *micro, *changes).training.progress["epoch"] == 4
    with pytest.raises(UserError, match=r"data\.train was 14 utterances"):
        run(copy, *micro, f"data.train={write_manifest(moved, range(13))}")


def test_folders_that_cannot_be_resumed_are_not_overwritten(micro, copy, tmp_path):
    (copy / LAST).unlink()
    (copy / PREVIOUS).unlink()
    with pytest.raises(UserError, match="none that training can resume from"):
        run(copy, *micro)
    assert list(contents(copy)) == [copy / BEST]
    with pytest.raises(UserError, match="does not exist"):
        run(tmp_path, *micro, "data.train=typo.jsonl")
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="would be overwritten"):
        run(tmp_path, *micro)


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGUSR1, marks=pytest.mark.slow)])
def test_a_live_run_keeps_its_folder_and_saves_when_its_whole_process_group_is_told_to_stop(micro, tmp_path, number):
    with launched(
        "-m", "asr_app.train", *micro, "data.workers=1", "trainer.max_epochs=9999", f"run_dir={tmp_path}"
    ) as job:
        wait_for(tmp_path / BEST, job)
        with pytest.raises(UserError, match="still going"):
            run(tmp_path, *micro)
        os.killpg(job.pid, number)
        errors = finish(job, 128 + number)[1]
    assert f"Stopped by {number.name} after step {last(tmp_path).training.progress['step']}." in errors
    assert "Traceback" not in errors


@pytest.mark.slow
def test_after_kill_9_the_run_resumes_from_a_checkpoint_written_by_the_clock(micro, tmp_path):
    settings = [*micro, "trainer.max_steps=4", "trainer.checkpoint_minutes=1e-9"]
    threads = str(torch.get_num_threads())
    with launched(
        "-m", "tests.training.faults", *settings, f"run_dir={tmp_path}/a", FAULTS="Kill:3:0", OMP_NUM_THREADS=threads
    ) as job:
        finish(job, -signal.SIGKILL)
    assert last(tmp_path / "a").training.progress["step"] == 2
    assert_identical(run(tmp_path / "a", *settings), run(tmp_path / "b", *settings))


@pytest.mark.parametrize("tokenizer", ["keep", "new"])
def test_fine_tuning_starts_from_the_sources_weights(corpus, unbroken, tmp_path, caplog, tokenizer):
    data = write_manifest(tmp_path / "new.jsonl", range(20, 26), lambda text: f"{text} ça")
    overrides = [f"data.train={data}", f"init_from={unbroken}", f"init_tokenizer={tokenizer}", "loss=pruned"]
    tuned = run(tmp_path / "run", *corpus, *overrides, "optimizer.lr=1e-9", "trainer.max_steps=1")
    source = load_checkpoint(unbroken)
    assert tuned.model == source.model
    assert ("ç" in tuned.tokenizer.pieces()) == (tokenizer == "new") == ("cannot spell" not in caplog.text)
    rows = [checkpoint.tokenizer.pieces().index("e") for checkpoint in (tuned, source)]
    for name in ("joiner.output.weight", "predictor.embedding.weight"):
        torch.testing.assert_close(tuned.weights[name][rows[0]], source.averaged_weights[name][rows[1]])
    for name in ("encoder.subsampling.projection.weight", "encoder.normalization.deviation"):
        torch.testing.assert_close(tuned.weights[name], source.averaged_weights[name])


def test_a_version_1_run_that_was_stopped_before_its_epochs_validation_gets_it(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "tests" / "stored_runs" / "v1", tmp_path / "copy")
    monkeypatch.chdir(folder)
    stored = torch.load(folder / "run" / LAST)
    progress = stored["training"]["progress"]
    epochs, step = progress["epoch"], progress["step"]
    progress |= {"epoch": epochs - 1, "position": 1, "validated_step": step - 1}
    torch.save(stored, folder / "run" / LAST)
    after = run(folder / "run", *(folder / "overrides").read_text().split(), f"trainer.max_epochs={epochs}")
    assert [after.training.progress[key] for key in ("epoch", "step", "validated_step")] == [epochs, step, step]


def test_a_signal_during_the_final_scoring_ends_the_run(micro, tmp_path, monkeypatch):
    test_set = next(override for override in micro if "data.valid" in override).replace("valid=", "test=")
    handler = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr("asr_app.evaluation.evaluator.Evaluator.hear", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        run(tmp_path, *micro, test_set, "trainer.max_steps=1", concludes=True)
    assert last(tmp_path).training.progress["validated_step"] == 1
    assert signal.getsignal(signal.SIGTERM) is handler
