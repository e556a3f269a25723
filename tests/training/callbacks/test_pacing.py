"""Lightning's options under `train`: when it validates, how much, and when it stops."""

import os
import signal

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint

import asr_app
from asr_app.errors import UserError
from tests.training.faults import Terminate
from tests.training.runs import assert_identical, curves, last, run


class Validations(Callback):
    def __init__(self):
        self.steps, self.epochs, self.utterances = [], [], []

    def on_validation_end(self, trainer, module):
        self.steps.append(trainer.global_step)
        self.epochs.append(module.progress.epochs_begun)
        self.utterances.append(module.result.scores.sentences)


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ("limit_train_batches:4", [4, 8]),
        ("limit_train_batches:4,val_check_interval:3", [3, 6, 8]),
        ("limit_train_batches:4,val_check_interval:0.5", [2, 4, 6, 8]),
        ("limit_train_batches:4,val_check_interval:3,accumulate_grad_batches:2", [2, 3, 4]),
        ("limit_train_batches:0.01,limit_val_batches:1", [1, 2]),
    ],
)
def test_validations_fall_where_they_should_however_often_the_run_is_stopped(micro, tmp_path, options, steps):
    settings = [*micro, f"trainer={{max_epochs:2,{options}}}", "optimizer={schedule:cosine,warmup_steps:1}"]
    seen, again = Validations(), Validations()
    whole = run(tmp_path / "whole", *settings, callbacks=[seen])
    for step in range(1, steps[-1] + 1):
        with pytest.raises(SystemExit):
            run(tmp_path / "parts", *settings, callbacks=[again, Terminate(step)])
    resumed = run(tmp_path / "parts", *settings, callbacks=[again])
    assert seen.steps == again.steps == steps
    assert seen.epochs == again.epochs
    assert (max(seen.utterances) < 5) == ("limit_val" in options)
    assert_identical(resumed, whole)
    assert resumed.training.progress == whole.training.progress
    assert curves(tmp_path / "parts")["valid/loss"] == curves(tmp_path / "whole")["valid/loss"]


def test_the_best_of_a_part_of_the_validation_set_is_not_kept_against_the_whole(micro, tmp_path):
    run(tmp_path, *micro, "trainer={max_steps:1,limit_val_batches:1}")
    best = run(tmp_path, *micro, "trainer.max_steps=2").training.progress["best_loss"]
    assert best == pytest.approx(curves(tmp_path)["valid/loss"][1])


def patient(validations):
    """Nothing after the first validation is ever better by so much."""
    return EarlyStopping("valid/wer", min_delta=1e6, patience=validations)


@pytest.mark.parametrize("stop", ["in a step", "in validation", "after validation", "by max_steps"])
def test_early_stopping_keeps_its_patience_over_a_stop(micro, tmp_path, stop):
    settings = [*micro, "trainer.val_check_interval=2"]
    kill = lambda trainer, _: trainer.global_step == 4 and os.kill(os.getpid(), signal.SIGTERM)  # noqa: E731
    faults = {
        "in a step": Terminate(5),
        "in validation": LambdaCallback(on_validation_start=kill),
        "after validation": LambdaCallback(on_validation_end=kill),
    }
    if stop in faults:
        with pytest.raises(SystemExit):
            run(tmp_path, *settings, callbacks=[patient(3), faults[stop]])
    else:
        run(tmp_path, *settings, "trainer.max_steps=5", callbacks=[patient(3)])
    assert run(tmp_path, *settings, callbacks=[patient(3)]).training.progress["step"] == 8


def test_a_run_that_stopped_early_stays_stopped_until_its_callbacks_change(micro, tmp_path, capsys):
    settings = [*micro, f"run_dir={tmp_path}", "trainer.val_check_interval=1", "callbacks=early_stopping"]
    settings.append("callbacks.early_stopping.min_delta=1e6")
    for patience, step in ((1, 2), (1, 2), (3, 4)):
        asr_app.fit(*settings, f"callbacks.early_stopping.patience={patience}")
        assert last(tmp_path).training.progress["step"] == step
        assert f"A callback has ended the run at step {step}" in capsys.readouterr().err


def test_a_callback_whose_state_is_not_plain_data_is_refused_before_any_checkpoint(micro, tmp_path):
    class Odd(Callback):
        def state_dict(self):
            return {"folder": tmp_path}

    with pytest.raises(UserError, match=r"state_dict of callbacks\.c0 must hold only"):
        run(tmp_path, *micro, callbacks=[Odd()])
    assert not (tmp_path / "checkpoints").exists()


def test_a_fast_dev_run_leaves_a_stored_run_alone(micro, tmp_path):
    run(tmp_path, *micro, "trainer.max_steps=2")
    before, seen = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}, Validations()
    run(tmp_path, *micro, "trainer.fast_dev_run=true", callbacks=[seen])
    assert seen.steps == [1]
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("profiler", "entry"), [("simple", "training_step"), ("advanced", "encode"), ("pytorch", "aten::")]
)
def test_a_profile_lands_in_the_run_folder(micro, tmp_path, profiler, entry):
    run(tmp_path, *micro, "trainer.max_steps=1", f"trainer.profiler={profiler}")
    assert entry in (tmp_path / "fit-profile.txt").read_text()


@pytest.mark.parametrize("interval", [1.0, 1000])
def test_a_stop_between_two_epochs_is_validated_saved_and_final(micro, tmp_path, interval):
    stop = LambdaCallback(on_train_epoch_end=lambda trainer, _: setattr(trainer, "should_stop", True))
    for _ in range(2):
        ended = run(
            tmp_path, *micro, f"trainer={{val_check_interval:{interval},limit_train_batches:2}}", callbacks=[stop]
        )
        assert [ended.training.progress[key] for key in ("step", "validated_step")] == [2, 2]


def test_an_owed_validation_still_has_the_training_loss(micro, tmp_path):
    with pytest.raises(SystemExit):
        run(tmp_path, *micro, "trainer.val_check_interval=2", callbacks=[EarlyStopping("train/loss"), Terminate(2)])
    watcher = EarlyStopping("train/loss")
    run(tmp_path, *micro, "trainer={val_check_interval:2,max_steps:2}", callbacks=[watcher])
    assert watcher.best_score.item() == pytest.approx(curves(tmp_path)["train/loss"][0])


def test_lightnings_checkpoints_never_take_the_place_of_the_runs(micro, tmp_path):
    run(tmp_path, *micro, "logger=csv", "trainer.max_steps=1", callbacks=[ModelCheckpoint(filename="best")])
    assert "state_dict" in torch.load(tmp_path / "lightning_checkpoints" / "best.ckpt")
    assert "weights" in torch.load(tmp_path / "checkpoints" / "best.ckpt")
