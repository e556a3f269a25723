"""precision=int8, as users meet it."""

import json
import shutil
import sys
from dataclasses import replace

import pytest
import soundfile
import torch

from asr_app import Recognizer, align, evaluate, transcribe
from asr_app.checkpoint import int8_cache
from asr_app.checkpoint.file import BEST, load_checkpoint, save_checkpoint
from asr_app.checkpoint.int8_cache import int8_precision, load_in
from asr_app.checkpoint.text_files import LANGUAGE_MODEL, WORDS, write_ngrams, write_tensors
from asr_app.errors import UserError
from asr_app.model.int8 import Int8Linear
from asr_app.pretrained.families import read_encoder
from asr_app.text.language_models import estimate_language_model
from tests.disks import full_after
from tests.factories import micro_checkpoint
from tests.pretrained_models import save_parakeet, save_wav2vec2, save_whisper
from tests.tones import sentence, speak

INT8 = int8_precision(torch.device("cpu"))
SAID = [sentence(words, words) for words in (1, 6, 2)]
AUDIO = [speak(text)[0] for text in SAID]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "asr_app" / "int8"


@torch.no_grad()
def frames(checkpoint):
    model = checkpoint.build_model(torch.float32)
    return model.encode(torch.from_numpy(AUDIO[1])[None], torch.tensor([len(AUDIO[1])]))[0]


def assert_rounded(path):
    exact, rounded = frames(load_checkpoint(path)), frames(load_in(INT8, path))
    assert 1e-4 < (rounded - exact).norm() / exact.norm() < 0.05
    return rounded


@pytest.mark.parametrize("decoding", ["greedy", "beam", {"ctc_weight": 1.0}, {"hotwords": ["mi fa"]}])
def test_every_search_hears_what_was_said(tone_model, decoding):
    found = Recognizer.load(tone_model, "cpu", "int8", decoding).transcribe(AUDIO, 16000)
    assert [each.text for each in found] == SAID


def test_a_stream_hears_what_was_said(streaming_tone_model):
    stream = Recognizer.load(streaming_tone_model, "cpu", "int8").stream()
    stream.accept(AUDIO[1], 16000)
    assert stream.finish().text == SAID[1]


def test_a_second_start_reads_neither_the_source_nor_transformers(tmp_path, monkeypatch):
    save_parakeet(tmp_path / "model", is_tdt=True)
    first = assert_rounded(tmp_path / "model")
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.setitem(sys.modules, "safetensors.torch", None)
    second = load_in(INT8, tmp_path / "model")
    assert frames(second).equal(first)
    layer = second.build_model(torch.float32).encoder.layers[0]
    assert sum(isinstance(module, Int8Linear) for module in layer.modules()) == 11


@pytest.mark.parametrize("save", [save_whisper, save_wav2vec2, lambda folder: save_wav2vec2(folder, "WavLM")])
def test_the_other_pretrained_encoders_are_rounded(save, tmp_path):
    save(tmp_path / "model")
    source, checkpoint = read_encoder(str(tmp_path / "model"), False), micro_checkpoint()
    settings = source.settings | {"new_layers": None}
    weights = {name: each for name, each in checkpoint.weights.items() if name.startswith(("predictor.", "joiner."))}
    weights["joiner.encoder_projection.weight"] = torch.zeros(checkpoint.model.joiner.width, 16)
    weights |= {f"encoder.pretrained.{name}": weight for name, weight in source.weights.items()}
    model = replace(checkpoint.model, encoder_kind=source.kind, encoder_settings=settings)
    save_checkpoint(replace(checkpoint, model=model, heads=[], weights=weights), tmp_path / "model.ckpt")
    assert_rounded(tmp_path / "model.ckpt")


def test_a_changed_source_takes_the_place_of_its_entry(tone_model, streaming_tone_model, tmp_path, cache):
    for source in (tone_model, streaming_tone_model):
        shutil.copyfile(source, tmp_path / "model.ckpt")
        assert_rounded(tmp_path / "model.ckpt")
    assert len(list(cache.glob("*/*"))) == 1


def test_a_runs_language_model_and_words_come_along_and_stay_private(tmp_path, cache):
    checkpoint = micro_checkpoint("decoding.lm=stored")
    ngrams = estimate_language_model(["ab ba"], "text", checkpoint.tokenizer, checkpoint.normalizer)
    save_checkpoint(checkpoint, tmp_path / "run" / BEST)
    write_ngrams(ngrams, tmp_path / "run" / LANGUAGE_MODEL)
    write_tensors({"checksums": torch.arange(3)}, tmp_path / "run" / WORDS)
    for _ in range(2):
        found = load_in(INT8, tmp_path / "run")
        assert (found.decoding["lm"], found.training_words.tolist()) == ("stored", [0, 1, 2])
        assert all((array == vars(ngrams)[name]).all() for name, array in vars(found.language_model).items())
    assert [entry.stat().st_mode & 0o077 for entry in cache.glob("*/*")] == [0]


@pytest.mark.parametrize("name", ["codes.zip", BEST])
@pytest.mark.parametrize("zeros", [slice(None), slice(3000, 6000)])
def test_a_damaged_entry_is_made_again(tone_model, cache, name, zeros, log, monkeypatch):
    expected = frames(load_in(INT8, tone_model))
    (file,) = cache.glob(f"*/*/{name}")
    content = bytearray(file.read_bytes())
    content[zeros] = bytes(len(content[zeros]))
    file.write_bytes(content)
    assert frames(load_in(INT8, tone_model)).equal(expected)
    assert "is made again" in log.text
    monkeypatch.delattr(int8_cache, "int8_weights")
    assert frames(load_in(INT8, tone_model)).equal(expected)


def test_a_full_disk_costs_only_the_cache(tone_model, cache, log):
    with full_after(2000):
        assert Recognizer.load(tone_model, "cpu", "int8").transcribe(AUDIO[1], 16000)[0].text == SAID[1]
    assert "each start will make it again" in log.text
    assert not list(cache.glob("*/*"))


def test_a_gpu_is_refused_with_the_remedy():
    with pytest.raises(UserError, match="add device=cpu"):
        int8_precision(torch.device("cuda"))


def test_the_commands_take_it(tone_model, tmp_path, monkeypatch, capsys):
    soundfile.write(tmp_path / "said.wav", AUDIO[1], 16000)
    (tmp_path / "said.txt").write_text(SAID[1])
    (tmp_path / "test.jsonl").write_text(json.dumps({"audio_filepath": "said.wav", "text": SAID[1]}))
    monkeypatch.chdir(tmp_path)
    for module, keys, expected in [
        (transcribe, ["audio=said.wav"], SAID[1]),
        (evaluate, ["data.test=test.jsonl"], "%WER 0.00"),
        (align, ["audio=said.wav", "text=said.txt"], f" {SAID[1].split()[-1]} "),
    ]:
        monkeypatch.setattr(sys, "argv", ["command", f"checkpoint={tone_model}", "precision=int8", "device=cpu", *keys])
        module.main()
        printed = capsys.readouterr()
        assert expected in printed.out
        assert "Precision: int8" in printed.err
