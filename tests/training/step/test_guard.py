import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LambdaCallback

from asr_app.batching.dataset import BatchRequest
from asr_app.checkpoint.file import PREVIOUS, read_checkpoint
from asr_app.corpus.splits import load_splits
from asr_app.errors import UserError
from asr_app.training.step.module import TransducerModule
from asr_app.training.step.objective import training_costs
from tests.factories import recipe
from tests.training.faults import InfiniteGradient, NanAudio
from tests.training.runs import assert_identical, curves, last, run

PRECISIONS = ["32-true", "16-mixed", "bf16-mixed", "bf16-true"]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("fault", [NanAudio, InfiniteGradient])
def test_a_bad_step_changes_nothing_and_is_counted_and_named(micro, tmp_path, caplog, precision, fault):
    settings, planted = [*micro, f"precision={precision}", "precision.init_scale=64"], fault(3)
    before = run(tmp_path, *settings, "trainer.max_steps=2")
    after = run(tmp_path, *settings, "trainer.max_steps=3", callbacks=[planted])
    assert_identical(after, before)
    assert [after.training.progress[key] for key in ("step", "updates", "skips")] == [3, 2, 1]
    assert "Skipped step 3" in caplog.text
    assert all(name in (tmp_path / "train.log").read_text() for name in getattr(planted, "ids", ["not finite"]))
    rates = []
    witness = LambdaCallback(
        on_train_batch_end=lambda trainer, *_: rates.append(trainer.optimizers[0].param_groups[0]["lr"])
    )
    assert run(tmp_path, *settings, "trainer.max_steps=4", callbacks=[witness]).training.progress["updates"] == 3
    assert rates == [pytest.approx(0.002 * 3 / 4)]


def step_gradient(checkpoint):
    """After one step, Adam's first moment is a tenth of the gradient that it was given."""
    return {name: 10 * state["exp_avg"] for name, state in checkpoint.training.optimizer.items()}


@pytest.mark.parametrize("precision", PRECISIONS)
def test_gradients_are_unscaled_and_then_clipped(micro, tmp_path, precision):
    overrides = [f"precision={precision}", "precision.init_scale=512", "guard.clip_norm=0.5", "trainer.max_steps=1"]
    gradient = step_gradient(run(tmp_path, *micro, *overrides))
    assert torch.nn.utils.get_total_norm(gradient.values()).item() == pytest.approx(0.5, rel=0.01)
    assert 0.5 < curves(tmp_path)["train/gradient_norm"][0] < 200


PLAIN = [
    "precision=64-true",
    "guard.clip_norm=null",
    "loss.skip_below=0",
    "augmentation={speeds:[1],frequency_masks:0,time_width:0}",
    "model.encoder.dropout=0",
    "model.predictor.dropout=0",
    "trainer.max_steps=1",
]


def assert_gradient_of_the_joined_batch(folder, settings):
    """For a run whose one step took the whole training set."""
    initial, settings = read_checkpoint(folder / PREVIOUS), recipe(*settings)
    model, train = (
        initial.build_model(torch.float64, averaged=False),
        load_splits(settings.data, folder / "problems.tsv").train,
    )
    batch = initial.dataset(train, model)[BatchRequest(np.arange(len(train)))]
    costs = training_costs(model, *model.encode(batch.waveforms, batch.waveform_lengths), batch, settings.loss, 0)
    (costs.sum() / (batch.target_lengths + 1).sum()).backward()
    expected = {name: parameter.grad for name, parameter in model.named_parameters()}
    # The features are fp32, and their rounding depends on the batch's shape.
    torch.testing.assert_close(step_gradient(last(folder)), expected, rtol=1e-4, atol=1e-5)


def test_accumulating_unequal_batches_gives_the_gradient_of_one_large_batch(micro, tmp_path):
    run(tmp_path, *micro, *PLAIN, "trainer.accumulate_grad_batches=9")
    assert_gradient_of_the_joined_batch(tmp_path, [*micro, *PLAIN])


def test_too_many_skips_in_a_row_stop_the_run_and_leave_a_good_checkpoint(micro, tmp_path):
    good = run(tmp_path, *micro, "trainer.max_steps=2")
    with pytest.raises(UserError, match=r"3 steps in a row were skipped.*above guard\.max_loss"):
        run(tmp_path, *micro, "guard.max_loss=0.01", "guard.max_skips=3")
    assert_identical(last(tmp_path), good)


def test_a_collapsing_loss_scale_stops_the_run(micro, tmp_path):
    with pytest.raises(UserError, match=r"loss scale has collapsed to 0\.5.*bf16-mixed"):
        run(
            tmp_path,
            *micro,
            "precision=16-mixed",
            "precision.init_scale=4",
            "guard.min_loss_scale=1",
            callbacks=[InfiniteGradient(*range(9))],
        )
    assert last(tmp_path).training.progress["updates"] == 0


def test_a_loss_that_is_not_finite_does_not_lower_the_scale(micro, tmp_path):
    settings = [*micro, "precision=16-mixed", "precision.init_scale=64"]
    assert run(tmp_path, *settings, "trainer.max_steps=4", callbacks=[NanAudio(1, 3)]).training.scaler["scale"] == 64
    assert (
        run(tmp_path, *settings, "trainer.max_steps=5", "precision.growth_interval=1").training.scaler["scale"] == 128
    )


def test_easy_utterances_are_left_out_and_an_empty_batch_is_harmless(micro, tmp_path):
    before = run(tmp_path / "none", *micro, "trainer.max_steps=1")
    after = run(tmp_path / "none", *micro, "trainer.max_steps=4", "guard.min_loss=1000", "guard.max_skips=1")
    assert_identical(after, before)
    assert after.training.progress["skips"] == 0
    whole = [*micro, "trainer.max_steps=1", "batch.max_seconds=99"]
    run(tmp_path / "all", *whole)
    mean = curves(tmp_path / "all")["train/loss"][0]
    run(tmp_path / "hard", *whole, f"guard.min_loss={mean}")
    assert 0 < curves(tmp_path / "hard")["train/loss"][0] < 0.9 * mean


def test_the_largest_batch_goes_first_and_running_out_of_memory_names_the_key(micro, tmp_path, monkeypatch):
    sizes, costs = [], TransducerModule.costs
    monkeypatch.setattr(
        TransducerModule, "costs", lambda self, b, a: sizes.append(b.waveforms.numel()) or costs(self, b, a)
    )
    run(tmp_path / "fits", *micro, "trainer.max_epochs=1")
    assert max(sizes[:2]) == max(sizes)

    class NoStep(Callback):
        def on_train_start(self, *_):
            raise AssertionError("training began")

    monkeypatch.setattr(TransducerModule, "costs", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(UserError, match=r"Lower batch\.max_seconds \(now 5\.5\)"):
        run(tmp_path / "large", *micro, callbacks=[NoStep()])
    monkeypatch.undo()
    assert run(tmp_path / "large", *micro, "batch.max_seconds=4", "trainer.max_steps=1").training.progress["step"] == 1
