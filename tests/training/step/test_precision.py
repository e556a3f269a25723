import logging

import pytest
import torch
from lightning.pytorch import Callback, plugins

from asr_app.errors import UserError
from asr_app.hardware.precision import choose_precision
from asr_app.loss import ops
from asr_app.model import joiner
from asr_app.native import rnnt
from asr_app.training.optim.averaging import WeightCopies
from asr_app.training.optim.optimizer import MasterOptimizer
from tests.factories import recipe, write_manifest
from tests.training.faults import Fault
from tests.training.runs import curves, run

SETTINGS = [
    ("32-true", plugins.Precision, torch.float32, torch.float32),
    ("64-true", plugins.DoublePrecision, torch.float64, torch.float64),
    ("16-mixed", plugins.MixedPrecision, torch.float32, torch.float16),
    ("bf16-mixed", plugins.MixedPrecision, torch.float32, torch.bfloat16),
    ("bf16-true", plugins.HalfPrecision, torch.bfloat16, torch.bfloat16),
]


class Witness(Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        self.plugin, self.waveforms = trainer.precision_plugin, batch.waveforms.dtype
        self.weights = {weight.dtype for name, weight in module.named_parameters() if ".lstm." not in name}


@pytest.mark.parametrize(("name", "plugin", "weights", "logits"), SETTINGS)
@pytest.mark.parametrize("loss", ["full", "fused", "pruned"])
def test_each_precision_trains_through_its_plugin_and_the_loss_gets_its_logits(
    micro, tmp_path, monkeypatch, real_device, name, plugin, weights, logits, loss
):
    given, scored, witness = set(), set(), Witness()
    rnnt_loss = joiner.rnnt_loss
    monkeypatch.setattr(joiner, "rnnt_loss", lambda x, *a, **k: given.add(x.dtype) or rnnt_loss(x, *a, **k))
    for module, kernel in ((rnnt, rnnt.score_rows), (ops, ops.solve)):
        monkeypatch.setattr(
            module, kernel.__name__, lambda x, *a, kernel=kernel: scored.add((x.shape[-1], x.dtype)) or kernel(x, *a)
        )
    predictor = "lstm" if loss == "fused" else "stateless"
    overrides = [f"precision={name}", f"loss={loss}", f"model.predictor.kind={predictor}", "precision.init_scale=64"]
    checkpoint = run(
        tmp_path,
        *micro,
        *overrides,
        f"trainer.accelerator={real_device.type}",
        "trainer.max_steps=2",
        callbacks=[witness],
    )
    assert isinstance(witness.plugin, plugin)
    assert witness.plugin.precision == name
    assert (witness.weights, witness.waveforms) == ({weights}, torch.float32)
    assert given == ({logits} if loss == "full" else set())
    assert {dtype for classes, dtype in scored if 0 <= classes - len(checkpoint.tokenizer) < 8} == {logits}
    assert checkpoint.training.progress["updates"] == 2
    assert all(weight.isfinite().all() and weight.dtype.itemsize >= 4 for weight in checkpoint.weights.values())


def test_training_refuses_16_true(micro, tmp_path):
    with pytest.raises(UserError, match=r"inference only.*16-mixed"):
        run(tmp_path / "run", *micro, "precision=16-true")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("device", "fast", "name"),
    [("cuda", True, "bf16-mixed"), ("cuda", False, "16-mixed"), ("cpu", True, "bf16-mixed"), ("cpu", False, "32-true")],
)
def test_the_default_suits_the_hardware_and_says_so(monkeypatch, caplog, device, fast, name):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0) if fast else (7, 5))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": fast})
    with caplog.at_level(logging.INFO, "asr_app"):
        assert choose_precision("auto", torch.device(device)).name == name
    assert f"Precision: {name}" in caplog.text


def test_small_updates_to_bf16_weights_add_up():
    layer = torch.nn.LayerNorm(1)
    copies = WeightCopies(layer, None)
    optimizer = MasterOptimizer(layer.bfloat16(), copies.bind(), recipe("optimizer.lr=1e-3").optimizer)
    for _ in range(50):
        optimizer.zero_grad()
        layer.weight.sum().backward()
        optimizer.step()
    assert layer.weight.item() == pytest.approx(0.95, abs=2**-8)


class HugeScale(Fault):
    def on_train_batch_start(self, trainer, module, batch, index):
        if self.due(module):
            trainer.precision_plugin.scaler.update(2.0**24)


@pytest.mark.parametrize("name", ["16-mixed", "bf16-true"])
def test_half_precision_learns_a_tiny_task_and_the_scaler_recovers_from_an_overflow(micro, tmp_path, real_device, name):
    manifest = write_manifest(tmp_path / "two.jsonl", [0, 1])
    task = [f"data.train={manifest}", f"data.valid={manifest}", "tokenizer.kind=word", "trainer.max_epochs=70"]
    quick = [
        "optimizer.lr=0.03",
        "optimizer.warmup_steps=20",
        "augmentation={speeds:[1],frequency_masks:0,time_width:0}",
    ]
    settings = [
        f"precision={name}",
        "precision.init_scale=256",
        "decoding.max_symbols_per_frame=5",
        f"trainer.accelerator={real_device.type}",
    ]
    # With so few sentences the text foretells each word, and only FastEmit then makes one frame sure enough for greedy.
    settings.append("loss.fastemit_lambda=0.5")
    faults = [HugeScale(10)] if name == "16-mixed" else []
    progress = run(tmp_path / "run", *micro, *task, *quick, *settings, callbacks=faults).training.progress
    assert progress["best_wer"] == 0
    assert (progress["skips"] > 0) == (name == "16-mixed")
    if name == "16-mixed":
        scales = curves(tmp_path / "run")["train/loss_scale"]
        assert scales[0] == 256
        assert scales[9:11] == [2**24, 2**23]  # Each step's own.
        assert scales[-1] == 2**24 / 2 ** progress["skips"]
