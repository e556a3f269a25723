import pytest
import torch
from torch._dynamo.utils import counters

from tests.factories import write_manifest
from tests.training.runs import curves, learnt, run


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "limit"), [("32-true", 1e-4), ("bf16-mixed", 2e-2)])
def test_compiling_gives_the_same_losses_in_few_graphs_and_leaves_no_trace(
    micro, tmp_path, real_device, precision, limit
):
    varied = write_manifest(tmp_path / "varied.jsonl", range(60))
    settings = [*micro, f"data.train={varied}", "model.encoder.layers=2", f"precision={precision}"]
    settings.append(f"trainer={{accelerator:{real_device.type},max_epochs:1,log_every_n_steps:1}}")
    torch.compiler.reset()
    counters.clear()
    compiled, plain = run(tmp_path / "compiled", *settings, "trainer.compile=true"), run(tmp_path / "plain", *settings)
    assert 4 <= counters["stats"]["unique_graphs"] <= 8  # Four parts, and each again for a batch of one.
    assert curves(tmp_path / "compiled")["train/loss"] == pytest.approx(
        curves(tmp_path / "plain")["train/loss"], rel=limit
    )
    assert list(map(list, learnt(compiled))) == list(map(list, learnt(plain)))
    assert run(tmp_path / "compiled", *settings, "trainer.max_epochs=2").training.progress["epoch"] == 2
