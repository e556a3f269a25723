"""Runs that start from tiny pretrained models."""

import itertools
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
import yaml

import asr_app
from asr_app import Recognizer
from asr_app.checkpoint.file import TRAINED, load_checkpoint
from asr_app.errors import UserError
from asr_app.model.encoders.lora import merged
from asr_app.model.encoders.pretrained import PretrainedEncoder
from asr_app.training.adaptation import model_selection
from tests.factories import write_manifest
from tests.pretrained_models import save_parakeet, save_wav2vec2, save_whisper
from tests.training.runs import assert_identical, finish, last, launched, learnt

METHODS = ["frozen", "lora", "tune"]
QUICK = ["decoding=greedy", "decoding.max_symbols_per_frame=1", "trainer.accelerator=cpu", "batch.max_seconds=4"]
QUICK += ["model.predictor.width=8", "model.joiner.width=8", "optimizer.warmup_steps=2", "logger=csv"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("pretrained")
    save_whisper(folder / "whisper")
    save_wav2vec2(folder / "wav2vec2")
    write_manifest(folder / "train.jsonl", range(6), lambda text: f"{text} z")
    write_manifest(folder / "valid.jsonl", range(6, 8))
    return folder


def settings(home, folder, *overrides, model="wav2vec2"):
    data = [f"data.{name}={home / name}.jsonl" for name in ("train", "valid")]
    defaults = ["precision=32-true", "trainer.max_epochs=1"]
    return [f"init_from={home / model}", f"run_dir={folder}", *data, *QUICK, *defaults, *overrides]


def fit(home, folder, *overrides, **options):
    asr_app.fit(*settings(home, folder, *overrides, **options))
    return last(folder)


def test_a_kept_head_writes_what_transformers_does_and_gains_the_missing_letter(home, tmp_path, log):
    from transformers import AutoModelForCTC, Wav2Vec2Processor

    module, _ = asr_app.build(*settings(home, tmp_path))
    assert re.search(r"lacks 1 characters of the training text, which are added: 'z' \(\d+\)", log.text)
    module.save(tmp_path / "start.ckpt")
    clip, processor = (
        soundfile.read(home / "0.wav", dtype="float32")[0],
        Wav2Vec2Processor.from_pretrained(home / "wav2vec2"),
    )
    theirs = AutoModelForCTC.from_pretrained(home / "wav2vec2")
    logits = theirs(**processor(clip, sampling_rate=16000, return_tensors="pt")).logits[0]
    logits[:, 1:4] = -torch.inf  # Special tokens, which a trained model never writes.
    (found,) = Recognizer.load(tmp_path / "start.ckpt").transcribe(clip, 16000)
    assert found.text.split() == processor.decode(logits.argmax(1)).lower().split() != []


@pytest.mark.parametrize("method", METHODS)
def test_each_way_changes_its_own_weights_and_resumes_exactly_with_any_cache(home, tmp_path, method):
    chosen = [f"adaptation.method={method}", f"adaptation.cache={tmp_path / 'cache'}", "decoding.lm=null"]
    whole = fit(home, tmp_path / "whole", *chosen, "trainer.max_epochs=2")
    shutil.rmtree(tmp_path / "cache")
    fit(home, tmp_path / "parts", *chosen, "trainer.max_epochs=2", "trainer.max_steps=1")
    for path in (tmp_path / "cache").rglob("*-1.npz"):
        path.write_bytes(b"cut short")
    assert_identical(fit(home, tmp_path / "parts", *chosen, "trainer.max_epochs=2"), whole)

    start, trained = (asr_app.build(*settings(home, tmp_path))[0].model, whole.build_model(torch.float32))
    before, after = (model.encoder.state_dict() for model in (start, trained))
    changed = {re.sub(r"(\d)\..*", r"\1", name) for name in before if not before[name].equal(after[name])}
    assert changed == (set() if method == "frozen" else {"pretrained.encoder.layers.2"})
    fixed = "encoder.pretrained.encoder.layers.0.attention.q_proj.weight"
    assert whole.weights[fixed].data_ptr() == whole.averaged_weights[fixed].data_ptr()
    assert fixed not in str([*whole.training.optimizer])


def test_later_epochs_and_runs_skip_the_frozen_part(home, tmp_path, monkeypatch):
    chosen = [f"adaptation.cache={tmp_path / 'cache'}", "decoding.lm=null"]
    first, calls, lower = fit(home, tmp_path / "first", *chosen, model="whisper"), [], PretrainedEncoder.lower
    monkeypatch.setattr(PretrainedEncoder, "lower", lambda *arguments: calls.append(1) or lower(*arguments))
    monkeypatch.setattr("asr_app.training.run.conclude", lambda *_: (0.0, None))
    assert_identical(fit(home, tmp_path / "second", *chosen, model="whisper"), first)
    fit(home, tmp_path / "second", *chosen, "trainer.max_epochs=3", model="whisper")
    assert calls == [1, 1]  # Each command's trial of the largest batch, before its first step.


def test_a_cache_that_would_fill_the_disk_stops_a_run_that_then_resumes(home, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=1000 if "cache" in path.parts else 10**12))
        with pytest.raises(UserError, match=r"would fill its disk.*adaptation\.cache"):
            fit(home, tmp_path / "run", f"adaptation.cache={tmp_path / 'cache'}")
    assert fit(home, tmp_path / "run", "adaptation.cache=false").training.progress["epoch"] == 1


def test_a_run_that_does_harm_keeps_the_start_and_needs_no_other_file(home, tmp_path, log):
    shutil.copytree(home / "wav2vec2", tmp_path / "source")
    # The start is perfect on text that it has written itself.
    asr_app.build(*settings(home, tmp_path))[0].save(tmp_path / "start.ckpt")
    start = Recognizer.load(tmp_path / "start.ckpt")
    said = start.transcribe(home / "6.wav")[0].text
    valid = write_manifest(tmp_path / "valid.jsonl", [6], lambda _: said)
    harmful = [f"data.valid={valid}", "adaptation.lr=0.3", "decoding=beam", "decoding.beam_size=2"]
    result = asr_app.fit(*settings(home, tmp_path / "run", *harmful, model=tmp_path / "source"))
    assert result.valid_wer == 0
    assert "the starting model 0.00%; the final model 0.00%" in log.text
    assert "Training did not improve on the starting weights" in log.text
    assert ("is not stored" in log.text) == (load_checkpoint(tmp_path / "run").decoding["kind"] != "beam")
    shutil.rmtree(tmp_path / "source")
    assert Recognizer.load(tmp_path / "run").transcribe(home / "6.wav")[0].text == said
    trained = load_checkpoint(tmp_path / "run" / TRAINED)
    torch.testing.assert_close(trained.weights, last(tmp_path / "run").weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["adaptation.layers=4"], "the encoder has 3"),
        (["adaptation.method=frozen", "adaptation.lr=0.1"], "no effect with adaptation.method=frozen"),
        (["adaptation.layers=all", "adaptation.cache=true"], "needs a frozen part"),
        (["augmentation.gain=6", "adaptation.cache=true"], "sounds the same twice"),
        (["loss.ctc_weight=0"], "would drop the CTC head"),
        (["tokenizer.kind=bpe"], "init_tokenizer=new"),
        (["decoding.lm=null", "decoding.lm_weight=0.5"], "no effect without a language model"),
        (["adaptation.keep_style=true"], "needs a model that writes capitals"),
        (["model.streaming=true"], "model.streaming has no effect"),
        (["augmentation.warp_bins=2"], "acts on a filterbank"),
        (["init_from=null", "adaptation.method=lora"], "are for a pretrained encoder"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(home, tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        asr_app.build(*settings(home, tmp_path, *overrides))


def test_a_name_without_its_prefix_is_refused_before_the_data_is_read():
    with pytest.raises(UserError, match=r"does not exist.*hf://OWNER/MODEL"):
        asr_app.build("init_from=openai/whisper-base", "data.train=nowhere")


def test_a_run_from_scratch_stores_its_language_model_and_chooses_the_free_weights(micro, tmp_path, log):
    chosen = ["decoding.lm=train", "decoding.lm_bonus=0.25", "decoding.beam_size=2", "trainer.max_steps=1"]
    asr_app.fit(*micro, *chosen, f"run_dir={tmp_path}")
    stored = load_checkpoint(tmp_path)
    assert (stored.decoding["lm"], stored.decoding["lm_bonus"]) == ("stored", 0.25)
    assert len(stored.language_model.units) > 100
    assert f"decoding.lm_weight={stored.decoding['lm_weight']} " in log.text


WAYS = [*(f"adaptation.method={method}" for method in METHODS), "adaptation.layers=all"]
LOSSES = ["loss=fused", "loss=full", "loss=pruned", "model.durations=[0,1,2]"]
PRECISIONS = ["bf16-mixed", "16-mixed", "bf16-true", "64-true"]


@pytest.mark.slow
@pytest.mark.parametrize(("way", "loss"), list(itertools.product(range(4), repeat=2)))
def test_each_way_works_with_each_loss_and_precision(home, tmp_path, way, loss):
    model, precision = ["whisper", "wav2vec2"][(way // 2 + loss) % 2], PRECISIONS[(way + loss) % 4]
    chosen = [WAYS[way], LOSSES[loss], f"precision={precision}", "precision.init_scale=1"]
    chosen += ["batch.max_seconds=9", "augmentation.join_probability=1"]
    progress = fit(home, tmp_path, *chosen, model=model).training.progress
    assert progress["updates"] == progress["step"] > 0
    assert Recognizer.load(tmp_path).transcribe(home / "0.wav")[0].score > -torch.inf


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_two_ranks_learn_what_one_does(home, tmp_path, way):
    ranks = settings(home, tmp_path / "two", way, "precision=64-true", "trainer=ddp", "trainer.devices=2")
    with launched("-m", "asr_app.train", *ranks) as job:
        assert finish(job)[1].count("Validation WER: the starting model") == 1
    one = fit(home, tmp_path / "one", way, "precision=64-true", "trainer.accumulate_grad_batches=2")
    torch.testing.assert_close(learnt(last(tmp_path / "two")), learnt(one), rtol=1e-6, atol=1e-8)


def test_sounds_that_never_repeat_are_not_cached(home, tmp_path):
    stored = fit(home, tmp_path / "run", "augmentation.gain=6", "decoding.lm=null")
    assert stored.training.defaults["adaptation.cache"] is False


@pytest.mark.parametrize("method", ["lora", "tune"])
def test_a_blend_with_the_start_is_tried_once(home, tmp_path, monkeypatch, method):
    blends, blended = [], model_selection._blended
    monkeypatch.setattr(model_selection, "_blended", lambda *given: blends.append(blended(*given)) or blends[-1])
    trained = [fit(home, tmp_path, f"adaptation.method={method}") for _ in range(2)][-1].build_model(torch.float32)
    name, start = (
        "encoder.pretrained.encoder.layers.2.attention.q_proj.weight",
        asr_app.build(*settings(home, tmp_path)),
    )
    (blend,), before = map(merged, blends), start[0].model.get_parameter(name)
    torch.testing.assert_close(
        blend[name] - before, 0.75 * (trained.get_parameter(name) - before), atol=1e-7, rtol=1e-3
    )
    assert not blend[name].equal(before)


def test_a_cache_that_is_zeroed_or_deleted_while_it_fills_changes_nothing(home, tmp_path, monkeypatch, log):
    cache = tmp_path / "cache"
    chosen = [f"adaptation.cache={cache}", "decoding.lm=null"]
    whole = fit(home, tmp_path / "whole", *chosen)
    for path in cache.rglob("*.npz"):  # As a power cut leaves it: the right length, with zeros in the middle.
        data = path.read_bytes()
        path.write_bytes(data[:300] + bytes(len(data) - 500) + data[-200:])
    assert_identical(fit(home, tmp_path / "zeroed", *chosen), whole)
    assert "is damaged, so it is computed again" in log.text

    shutil.rmtree(cache)
    save = np.savez
    monkeypatch.setattr(np, "savez", lambda *given, **arrays: (save(*given, **arrays), shutil.rmtree(cache)))
    assert_identical(fit(home, tmp_path / "deleted", *chosen), whole)


@pytest.mark.parametrize("blank", ["<s>", "<pad>", "<unk>"])
def test_the_blank_is_the_row_that_the_head_uses_whatever_its_files_say(home, tmp_path, blank):
    source, row = save_wav2vec2(tmp_path / "source"), ["<pad>", "<s>", "</s>", "<unk>"].index(blank)
    source.lm_head.bias.data[row] = 50
    source.save_pretrained(tmp_path / "source")
    head = asr_app.build(*settings(home, tmp_path, model=tmp_path / "source"))[0].model.heads["ctc"]
    assert head.bias.argmax() == 0
    assert head.weight[0].equal(source.lm_head.weight[row])


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed", "bf16-true"])
@pytest.mark.parametrize("model", ["whisper", "wav2vec2", "parakeet"])
def test_each_family_adapts_on_a_gpu(home, tmp_path, model, precision):
    if model == "parakeet":
        save_parakeet(model := tmp_path / "parakeet", is_tdt=True)
    chosen = ["trainer.accelerator=cuda", f"precision={precision}", "precision.init_scale=1", "wer=gpu"]
    overrides = settings(home, tmp_path / "run", *chosen, model=model)
    asr_app.fit(*(each for each in overrides if not each.startswith("model.")))
    progress = last(tmp_path / "run").training.progress
    assert progress["updates"] == progress["step"] > 0
    assert Recognizer.load(tmp_path / "run", "cuda").transcribe(home / "0.wav")[0].score > -torch.inf


def test_the_model_is_built_once_and_the_stored_settings_are_the_runs_own(home, tmp_path, monkeypatch):
    built, build = [], PretrainedEncoder.__init__
    with monkeypatch.context() as patch:
        patch.setattr(PretrainedEncoder, "__init__", lambda *given: built.append(1) or build(*given))
        asr_app.build(*settings(home, tmp_path))
    assert built == [1]
    stored = fit(home, tmp_path / "run", "decoding.lm=null")
    written = yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())
    assert written["model"]["encoder_settings"]["config"]["num_hidden_layers"] == 3
    assert written["tokenizer"] == {"kind": "kept", "vocab_size": len(stored.tokenizer)}
    assert (written["adaptation"]["layers"], written["loss"]["ctc_weight"]) == (1, 5.0)
