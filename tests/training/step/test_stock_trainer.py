"""`asr_app.build`, under a Trainer that is the caller's own."""

import csv
import textwrap

import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import (
    BaseFinetuning,
    EarlyStopping,
    GradientAccumulationScheduler,
    LambdaCallback,
    LearningRateMonitor,
    ModelCheckpoint,
    StochasticWeightAveraging,
)
from lightning.pytorch.loggers import CSVLogger

import asr_app
from asr_app.batching.plan import plan_batches
from asr_app.checkpoint.file import load_checkpoint
from tests.factories import MICRO
from tests.training.runs import finish, launched, run

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False, "logger": False}


@pytest.fixture
def settings(corpus):
    test_set = next(override for override in corpus if "data.valid" in override).replace("valid=", "test=")
    return [*corpus, *MICRO, test_set, "decoding.max_symbols_per_frame=1", "optimizer=muon"]


def saved(module, path):
    module.save(path)
    checkpoint = load_checkpoint(path)
    return checkpoint.weights, checkpoint.averaged_weights


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "bf16-true", "64-true"])
def test_it_learns_the_same_bits_as_train(settings, tmp_path, precision):
    module, data = asr_app.build(*settings)
    trainer = Trainer(max_epochs=2, precision=precision, accumulate_grad_batches=2, default_root_dir=tmp_path, **QUIET)
    trainer.fit(module, data)
    overrides = [f"precision={precision}", "trainer={accelerator:cpu,max_epochs:2,accumulate_grad_batches:2}"]
    ours = run(tmp_path / "run", *settings, *overrides)
    torch.testing.assert_close(
        saved(module, tmp_path / "m.ckpt"), (ours.weights, ours.averaged_weights), rtol=0, atol=0
    )


def test_lightnings_own_callbacks_and_logger_then_validate_test_and_save(settings, tmp_path):
    module, data = asr_app.build(*settings)
    best = ModelCheckpoint(monitor="valid/loss")
    callbacks = [EarlyStopping("valid/wer", min_delta=1e6, patience=2), best, LearningRateMonitor()]
    logger = CSVLogger(tmp_path)
    trainer = Trainer(max_epochs=9, callbacks=callbacks, logger=logger, log_every_n_steps=2, gradient_clip_val=1.0)
    trainer.fit(module, data)
    assert trainer.current_epoch == 3
    with (tmp_path / "lightning_logs" / "version_0" / "metrics.csv").open() as file:
        assert {"train/loss", "train/learning_rate", "valid/wer", "valid/cer"} < set(next(csv.reader(file)))

    module, data = asr_app.build(*settings)
    trainer = Trainer(**QUIET)
    (validated,) = trainer.validate(module, data, ckpt_path=best.best_model_path, verbose=False)
    assert validated["valid/loss"] == pytest.approx(best.best_model_score.item(), rel=1e-3)
    (tested,) = trainer.test(module, data, verbose=False)
    module.save(tmp_path / "m.ckpt")
    assert (set(tested), tested["test/loss"]) == ({"test/loss", "test/wer", "test/cer"}, validated["valid/loss"])
    assert len(asr_app.Recognizer.load(tmp_path / "m.ckpt").transcribe(torch.randn(8000) / 9, 16000)) == 1


@pytest.mark.parametrize(
    ("precision", "when", "options"),
    [
        ("32-true", {}, {}),
        ("bf16-true", {"every_n_train_steps": 1}, {}),
        ("32-true", {"save_on_train_epoch_end": False}, {"val_check_interval": 0.5}),
        ("32-true", {"every_n_train_steps": 1}, {"limit_train_batches": 2}),
    ],
    ids=["at an epoch's end", "after any step", "after any validation", "with a limit"],
)
def test_resuming_from_any_of_lightnings_checkpoints_is_exact(
    settings, tmp_path, monkeypatch, precision, when, options
):
    def of_different_lengths(*arguments):
        plan = plan_batches(*arguments)
        return plan[: (3, 5, 2)[arguments[4][1] % 3]] if len(arguments) == 5 else plan

    monkeypatch.setattr("asr_app.training.step.data_module.plan_batches", of_different_lengths)
    settings = [*settings, "optimizer.schedule=cosine"]
    options = QUIET | options | {"max_epochs": 3, "precision": precision, "num_sanity_val_steps": 0}
    module, data = asr_app.build(*settings)
    Trainer(callbacks=[ModelCheckpoint(tmp_path / "all", save_top_k=-1, **when)], **options).fit(module, data)
    expected = saved(module, tmp_path / "m.ckpt")
    for path in (tmp_path / "all").iterdir():
        module, data = asr_app.build(*settings)
        Trainer(enable_checkpointing=False, **options).fit(module, data, ckpt_path=path, weights_only=True)
        torch.testing.assert_close(saved(module, tmp_path / "m.ckpt"), expected, rtol=0, atol=0, msg=path.name)


def test_every_epoch_has_each_utterance_once_in_a_new_order(settings):
    epochs = {}

    def note(trainer, module, batch, index):
        epochs.setdefault(trainer.current_epoch, []).extend(batch.ids)

    trainer = Trainer(
        max_epochs=3, callbacks=[LambdaCallback(on_train_batch_start=note)], enable_checkpointing=False, **QUIET
    )
    trainer.fit(*asr_app.build(*settings))
    assert [len(ids) for ids in epochs.values()] == [len(set(ids)) for ids in epochs.values()] == [14] * 3
    assert len(set(map(tuple, epochs.values()))) == 3


def test_a_part_that_the_caller_froze_or_changed_is_saved_as_it_was(settings, tmp_path):
    module, data = asr_app.build(*settings)
    module.model.encoder.requires_grad_(False).norm.weight.fill_(1.001)
    Trainer(max_steps=2, precision="bf16-true", enable_checkpointing=False, **QUIET).fit(module, data)
    assert all((weights["encoder.norm.weight"] == 1.001).all() for weights in saved(module, tmp_path / "m.ckpt"))


def test_another_modules_data_is_refused(settings):
    with pytest.raises(ValueError, match=r"the data module that asr_app\.build made with this module"):
        Trainer(enable_checkpointing=False, **QUIET).fit(asr_app.build(*settings)[0], asr_app.build(*settings)[1])


@pytest.mark.parametrize("strategy", ["ddp", pytest.param("ddp_spawn", marks=pytest.mark.slow)])
def test_two_ranks_learn_what_accumulation_does(settings, tmp_path, strategy):
    script = f"""
        import asr_app, lightning
        from lightning.pytorch.callbacks import EarlyStopping

        if __name__ == "__main__":
            module, data = asr_app.build(*{settings})
            options = dict(accelerator="cpu", devices=2, strategy="{strategy}", default_root_dir="{tmp_path}")
            options |= dict(max_epochs=2, precision="64-true", callbacks=[EarlyStopping("valid/wer")])
            trainer = lightning.Trainer(**options)
            trainer.fit(module, data)
            module.save("{tmp_path}/two.ckpt")
    """
    (tmp_path / "mine.py").write_text(textwrap.dedent(script))
    with launched(tmp_path / "mine.py") as job:
        finish(job)
    overrides = ["precision=64-true", "trainer={accelerator:cpu,max_epochs:2,accumulate_grad_batches:2}"]
    one, two = run(tmp_path / "one", *settings, *overrides), load_checkpoint(tmp_path / "two.ckpt")
    limits = {"rtol": 1e-7, "atol": 1e-9} if strategy == "ddp" else {"check_dtype": False, "rtol": 2e-7, "atol": 1e-9}
    torch.testing.assert_close((two.weights, two.averaged_weights), (one.weights, one.averaged_weights), **limits)


def test_a_fit_that_failed_in_validation_leaves_the_weights_that_it_had_learnt(settings, tmp_path):
    options, (module, data) = (
        QUIET | {"enable_checkpointing": False, "num_sanity_val_steps": 0},
        asr_app.build(*settings),
    )
    with pytest.raises(ZeroDivisionError):
        Trainer(callbacks=[LambdaCallback(on_validation_batch_start=lambda *_, **__: 1 / 0)], **options).fit(
            module, data
        )
    Trainer(max_epochs=1, **options).fit(module, data)
    twin, data = asr_app.build(*settings)
    for _ in range(2):
        Trainer(max_epochs=1, **options).fit(twin, data)
    torch.testing.assert_close(module.state_dict(), twin.state_dict(), rtol=0, atol=0)


def test_a_change_of_accumulation_within_a_fit_is_refused(settings):
    trainer = Trainer(callbacks=[GradientAccumulationScheduler({0: 2})], enable_checkpointing=False, **QUIET)
    with pytest.raises(ValueError, match="must not change within a fit"):
        trainer.fit(*asr_app.build(*settings))


class ThawEncoder(BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.model.encoder)

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(module.model.encoder, optimizer)


@pytest.mark.filterwarnings("ignore:The provided params to be frozen already exist")
@pytest.mark.parametrize(("epochs", "has_learnt"), [(1, False), (2, True)])
def test_base_finetuning_thaws_a_part(settings, epochs, has_learnt):
    module, data = asr_app.build(*settings)
    before = module.model.encoder.norm.weight.detach().clone()
    options = QUIET | {"enable_checkpointing": False, "limit_val_batches": 0}
    Trainer(max_epochs=epochs, callbacks=[ThawEncoder()], **options).fit(module, data)
    assert module.model.encoder.norm.weight.equal(before) != has_learnt


@pytest.mark.parametrize(
    ("callback", "precision", "name"),
    [
        (StochasticWeightAveraging(0.01), "32-true", "StochasticWeightAveraging"),
        (ThawEncoder(), "bf16-true", "BaseFinetuning"),
    ],
)
def test_a_callback_that_cannot_work_is_refused_by_name(settings, tmp_path, callback, precision, name):
    trainer = Trainer(max_epochs=2, callbacks=[callback], precision=precision, enable_checkpointing=False, **QUIET)
    with pytest.raises(ValueError, match=f"{name}.* is not supported"):
        trainer.fit(*asr_app.build(*settings))
    with pytest.raises(ValueError, match=f"{name}.* is not supported"):
        run(tmp_path, *settings, f"precision={precision}", callbacks=[callback])
