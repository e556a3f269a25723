"""The manual's own example of an encoder."""

import re

import pytest
import torch

import asr_app
from asr_app import Recognizer
from asr_app.checkpoint.file import load_checkpoint
from asr_app.deployment.exporter import export_model
from asr_app.metrics import word_errors
from asr_app.model.encoders import registry
from tests.tones import sentence, speak, write_corpus
from tests.training.runs import ROOT, assert_identical, run

(EXAMPLE,) = re.findall(r"```python\n(import torch.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.DOTALL)
GRU = ["model=tiny", "model.encoder.kind=gru", "+model.encoder.settings={width:24,layers:1}", "trainer.accelerator=cpu"]


@pytest.fixture(autouse=True)
def example(monkeypatch):
    monkeypatch.setattr(registry, "_KINDS", dict(registry._KINDS))
    exec(EXAMPLE, names := {})
    return names["GruEncoder"]


@pytest.mark.slow
def test_it_learns_and_its_checkpoint_loads_wherever_the_kind_is_known(tmp_path, monkeypatch):
    manifest = write_corpus(tmp_path / "train.jsonl", [sentence(1 + seed % 4, seed) for seed in range(200)])
    quick = [
        "tokenizer.kind=word",
        "batch.max_seconds=6",
        "optimizer={kind:muon,lr:0.01,warmup_steps:30,ema_decay:0.8}",
        "precision=32-true",
    ]
    quick += [
        "augmentation={speeds:[1],frequency_masks:0,time_masks_per_second:0}",
        "loss.ctc_weight=1",
        "model.joiner.activation=relu",
    ]
    asr_app.fit(f"data.train={manifest}", *GRU, *quick, "trainer.max_epochs=8", f"run_dir={tmp_path}/run")
    said = [sentence(3, seed) for seed in range(1000, 1020)]

    def heard():
        return [
            found.text for found in Recognizer.load(tmp_path / "run").transcribe([speak(s)[0] for s in said], 16000)
        ]

    texts = heard()
    assert word_errors(texts, said).rate < 0.4  # Guessing gives 0.75.
    with pytest.raises(ValueError, match="cannot take the encoder kind 'gru'"):
        export_model(load_checkpoint(tmp_path / "run"), tmp_path / "onnx")

    del registry._KINDS["gru"]
    with pytest.raises(ValueError, match=r"kind 'gru' is unknown; the known ones are: transformer\. Install"):
        Recognizer.load(tmp_path / "run")
    (tmp_path / "my_gru.py").write_text(EXAMPLE[: EXAMPLE.index("asr_app.register_encoder")])
    (package := tmp_path / "my_gru-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: my_gru\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[asr_app.encoders]\ngru = my_gru:GruEncoder\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert heard() == texts


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
def test_it_resumes_exactly_in_any_precision_with_every_augmentation(corpus, tmp_path, precision):
    settings = [*corpus, *GRU, f"precision={precision}", "optimizer=muon", "decoding.max_symbols_per_frame=1"]
    settings.append("augmentation={join_probability:1,stretch:0.2,warp_bins:3,equalization:0.3,mix_probability:1}")
    run(tmp_path / "parts", *settings, "trainer.max_steps=1")
    resumed = run(tmp_path / "parts", *settings, "trainer.max_steps=2")
    assert_identical(resumed, run(tmp_path / "whole", *settings, "trainer.max_steps=2"))
    with pytest.raises(ValueError, match=r"model\.encoder\.settings was"):
        run(tmp_path / "parts", *settings, "model.encoder.settings.layers=2")


def test_its_output_does_not_depend_on_its_batch(example):
    encoder, waveforms = example().eval(), torch.randn(2, 9000)
    for samples in (1, 639, 640, 5000):
        waveforms[0] = torch.randn(9000) * (torch.arange(9000) < samples)
        together, lengths = encoder(waveforms, torch.tensor([samples, 9000]))
        alone, _ = encoder(waveforms[:1, :samples], torch.tensor([samples]))
        torch.testing.assert_close(together[0, : lengths[0]], alone[0, : lengths[0]])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+model.encoder.settings.depth=2", "do not suit the encoder kind 'gru'.*depth"),
        ("model.encoder.layers=2", "model.encoder.layers has no effect on the encoder kind 'gru'"),
        ("model.encoder.kind=lstm", "'lstm' is unknown; the known ones are: careless, gru, transformer"),
        ("model.encoder.kind=careless", r"'careless' must give \(B, T, 24\) frames and B lengths from 1 to T"),
    ],
)
def test_a_mistake_is_named(corpus, example, tmp_path, override, message):
    class Careless(example):
        def forward(self, waveforms, lengths):
            return super().forward(waveforms, lengths)[0], lengths

    asr_app.register_encoder("careless", Careless)
    with pytest.raises(ValueError, match=message):
        asr_app.fit(*corpus, *GRU, override, f"run_dir={tmp_path}")
