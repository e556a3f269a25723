import copy
import math

import pytest
import torch

from asr_app.checkpoint.file import PREVIOUS, read_checkpoint
from asr_app.cli.overrides import as_meant
from asr_app.errors import UserError
from asr_app.training.optim import muon
from asr_app.training.optim.optimizer import MasterOptimizer
from asr_app.training.optim.parameter_groups import rate_scales
from asr_app.training.recipe import Recipe
from tests.augmentation.test_augmentation import EVERYTHING
from tests.factories import micro_model, recipe
from tests.training.faults import Terminate
from tests.training.runs import assert_identical, curves, run


def test_muon_moves_hidden_matrices_as_torchs_does_and_adamw_the_rest(real_device, monkeypatch):
    """torch's iterates in bf16. Ours does not here, on any device, so that only one side's rounding counts."""
    monkeypatch.setattr("asr_app.training.optim.muon.has_bfloat16_instructions", lambda _: False)
    model, settings = micro_model("optimizer=muon", "model.encoder={layers:2,feedforward:40}")
    model, config = model.to(real_device), settings.optimizer
    twin = copy.deepcopy(model).cpu()
    start = copy.deepcopy(twin.state_dict())
    hidden = [twin.joiner.encoder_projection.weight, twin.joiner.predictor_projection.weight]
    hidden += [layer.weight for layer in twin.encoder.modules() if isinstance(layer, torch.nn.Linear)]
    rest = [weight for weight in twin.parameters() if not any(weight is matrix for matrix in hidden)]
    groups = [{"params": [weight], "weight_decay": config.weight_decay * (weight.dim() > 1)} for weight in rest]
    optimizers = [
        MasterOptimizer(model, dict(model.named_parameters()), config),
        torch.optim.Muon(hidden, config.lr, config.weight_decay, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(groups, config.lr, (config.beta1, config.beta2)),
    ]
    for _ in range(4):
        for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
            theirs.grad = torch.randn_like(theirs)
            ours.grad = theirs.grad.to(real_device, copy=True)
        for optimizer in optimizers:
            optimizer.step()
    for (name, ours), theirs in zip(model.named_parameters(), twin.parameters(), strict=True):
        limit = 0.03 if any(theirs is matrix for matrix in hidden) else 1e-4
        assert (ours.cpu() - theirs).norm() < limit * (theirs - start[name]).norm(), name


@pytest.mark.parametrize("precision", ["16-mixed", "bf16-true"])
def test_a_run_with_muon_and_every_augmentation_resumes_exactly(micro, tmp_path, precision):
    settings = [*micro, "optimizer=muon", EVERYTHING, "batch.max_seconds=16", f"precision={precision}"]
    settings.append("precision.init_scale=256")
    whole = run(tmp_path / "whole", *settings, "trainer.max_steps=3")
    run(tmp_path / "parts", *settings, "trainer.max_steps=1")
    assert_identical(run(tmp_path / "parts", *settings, "trainer.max_steps=3"), whole)
    assert whole.training.progress["updates"] == 3
    with pytest.raises(UserError, match=r"optimizer.kind was muon, and is now adamw"):
        run(tmp_path / "parts", *settings, "optimizer.kind=adamw")


def test_muon_in_bf16_still_brings_singular_values_near_to_one(real_device, monkeypatch):
    monkeypatch.setattr(muon, "has_bfloat16_instructions", lambda _: True)
    values = torch.linalg.svdvals(muon._orthogonalize(torch.randn(3, 16, 40).to(real_device)).float().cpu())
    assert 0.6 < values.min() < values.max() < 1.25  # The iteration's own band is 0.68 to 1.2.


@pytest.mark.parametrize(
    ("schedule", "after"),
    [
        ("inverse_sqrt", [math.sqrt(2 / step) for step in (3, 4, 5)]),
        ("constant", [1, 1, 1]),
        ("cosine", [(2 + math.sqrt(2)) / 4, 0.5, (2 - math.sqrt(2)) / 4]),
    ],
)
def test_each_schedule_follows_the_warm_up(micro, tmp_path, schedule, after):
    settings = [f"optimizer={{schedule:{schedule},warmup_steps:2}}", "trainer={max_steps:5,log_every_n_steps:1}"]
    run(tmp_path, *micro, *settings)
    assert curves(tmp_path)["train/learning_rate"] == pytest.approx([0.002 * share for share in (0.5, 1, *after)])


@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-true"])
@pytest.mark.parametrize("kind", ["adamw", "muon"])
def test_frozen_parts_stay_and_each_other_moves_at_its_own_rate(micro, tmp_path, kind, precision):
    settings = [*micro, f"optimizer={kind}", f"precision={precision}", "precision.init_scale=64", "trainer.max_steps=1"]
    settings.append("optimizer.freeze=[encoder.subsampling,predictor]")
    plain = run(tmp_path / "plain", *settings)
    scales = ["+optimizer.lr_scales.encoder=0.5", "+optimizer.lr_scales.joiner.output=3"]
    scaled, start = run(tmp_path / "scaled", *settings, *scales), read_checkpoint(tmp_path / "plain" / PREVIOUS).weights
    for name, first in start.items():
        if name.startswith(("encoder.subsampling", "encoder.normalization", "predictor")):
            assert torch.equal(scaled.weights[name], first)
            assert torch.equal(scaled.averaged_weights[name], first)
            assert name not in scaled.training.optimizer
        else:
            factor = 0.5 if name.startswith("encoder") else 3 if name.startswith("joiner.output") else 1
            moved = plain.weights[name] - first
            assert moved.any()
            torch.testing.assert_close(scaled.weights[name] - first, factor * moved, rtol=1e-3, atol=3e-7)


def test_a_frozen_part_can_be_thawed_on_resuming(micro, tmp_path):
    frozen = run(tmp_path, *micro, "optimizer=muon", "optimizer.freeze=[encoder]", "trainer.max_steps=1")
    thawed = run(tmp_path, *micro, "optimizer=muon", "trainer.max_steps=2")
    name = "encoder.subsampling.projection.weight"
    assert not torch.equal(frozen.weights[name], thawed.weights[name])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.freeze=[encodr]", "'encodr', which is no part of this model; it has encoder"),
        ("+optimizer.lr_scales.encoder.layers.7=2", "'encoder.layers.7', which is no part"),
        ("optimizer.freeze=[encoder,predictor,joiner,heads]", "nothing to train"),
    ],
)
def test_a_wrong_part_is_named(micro, tmp_path, override, message):
    with pytest.raises(UserError, match=message):
        run(tmp_path, *micro, override)


def test_the_cosine_goes_on_from_where_it_was_when_steps_grow(micro, tmp_path):
    settings = [*micro, "optimizer={schedule:cosine,warmup_steps:1}", "trainer={max_epochs:3,log_every_n_steps:1}"]
    settings.append("trainer.limit_train_batches=4")
    with pytest.raises(SystemExit):
        run(tmp_path, *settings, callbacks=[Terminate(4)])
    run(tmp_path, *settings, "trainer.accumulate_grad_batches=4")
    assert curves(tmp_path)["train/learning_rate"][4:] == pytest.approx([0.002 * 0.75, 0.002 * 0.25])


@pytest.mark.parametrize("order", [1, -1])
def test_a_part_and_one_within_it_keep_their_own_rates(order):
    typed = ["+optimizer.lr_scales.encoder=0.1", "+optimizer.lr_scales.encoder.layers.0=5e-1"][::order]
    names = ["encoder.norm.weight", "encoder.layers.0.weight", "joiner.weight"]
    assert list(rate_scales(names, recipe(*as_meant(typed, Recipe)).optimizer).values()) == [0.1, 0.5, 1]
