"""How often a training step makes the host wait."""

import warnings

import pytest
import torch
from lightning.pytorch import Callback

from tests.training.runs import run


class Waits(Callback):
    """Of the third step, by torch's own detector."""

    def on_train_batch_start(self, trainer, module, *_):
        self.count = len(self.caught)
        torch.cuda.set_sync_debug_mode("warn" if module.progress.step == 2 else "default")

    def on_train_batch_end(self, trainer, module, *_):
        torch.cuda.set_sync_debug_mode("default")
        if module.progress.step == 3:
            self.seen = [
                f"{w.filename}:{w.lineno}" for w in self.caught[self.count :] if "synchroniz" in str(w.message)
            ]


@pytest.mark.gpu
@pytest.mark.parametrize("loss", ["full", "fused", "pruned"])
@pytest.mark.parametrize(
    ("optimizer", "precision"), [("adamw", "bf16-mixed"), ("muon", "16-mixed"), ("muon", "bf16-true")]
)
def test_a_step_waits_at_most_twice(micro, tmp_path, loss, optimizer, precision):
    settings = [f"loss={loss}", f"optimizer={optimizer}", f"precision={precision}", "precision.init_scale=64"]
    waits = Waits()
    with warnings.catch_warnings(record=True) as waits.caught:
        warnings.simplefilter("always")
        run(tmp_path, *micro, *settings, "trainer={accelerator:cuda,max_steps:4}", callbacks=[waits])
    assert len(waits.seen) <= 2, waits.seen
