"""Each target, with its real client."""

import json
from dataclasses import replace

import onnx_asr
import pytest
import sherpa_onnx
import torch

from asr_app.checkpoint.file import load_checkpoint
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.searches.greedy import greedy_search
from asr_app.deployment.exporter import export_model
from asr_app.errors import UserError
from asr_app.model.int8 import int8_weights
from asr_app.text.tokenizer import Tokenizer, model_proto
from tests.pretrained_models import save_parakeet
from tests.tones import sentence, speak

CLIPS = [speak(sentence(6, seed))[0][: 1280 * frames] for seed, frames in enumerate((12, 5, 17))]
slow = pytest.mark.slow


def tuned(checkpoint):
    """With a piece more, which it writes, and a blank penalty. A TDT model gets durations that are not their places."""
    proto, weights, size = model_proto(checkpoint.tokenizer.model), dict(checkpoint.weights), len(checkpoint.tokenizer)
    proto.pieces.add(piece="é", score=-100)
    for name in ("predictor.embedding.weight", "joiner.output.weight", "joiner.output.bias"):
        rows = weights[name]
        weights[name] = torch.cat([rows[:size], rows[:1].flip(-1), rows[size:]])
    weights["joiner.output.bias"][1:3] = -100  # Each client has its own way to show <unk> and <pad>.
    durations = checkpoint.model.durations and [0, 2, 1, 5, 3]
    return replace(  # The most tokens in a frame are sherpa-onnx's.
        checkpoint,
        model=replace(checkpoint.model, durations=durations),
        tokenizer=Tokenizer(proto.SerializeToString()),
        weights=weights,
        decoding=checkpoint.decoding | {"blank_penalty": 0.2, "max_symbols_per_frame": 5 if durations else 10},
    )


@pytest.fixture(scope="module")
def parakeets(tmp_path_factory):
    checkpoints = {}
    for kind in ("rnnt", "tdt"):
        torch.manual_seed(1)
        save_parakeet(folder := tmp_path_factory.mktemp(kind), kind == "tdt")
        checkpoints[kind] = tuned(load_checkpoint(folder))
    return checkpoints


@torch.no_grad()
def our_texts(checkpoint, int8=False):
    model, texts = checkpoint.build_model(torch.float32), []
    if int8:
        weights = int8_weights(model, [*model.encoder.products(), model.joiner.output])
        model = checkpoint.model_with(weights, torch.float32)
    for clip in CLIPS:
        heard = model.encode(torch.from_numpy(clip)[None], torch.tensor([len(clip)]))
        (tokens,) = greedy_search(model, *heard, DecodingConfig(**checkpoint.decoding)).token_lists()
        texts.append(letters(checkpoint.tokenizer.decode(tokens)))
    assert len({*"".join(texts)}) > 2
    assert "é" in "".join(texts)
    return texts


def letters(text):
    """onnx-asr drops a space before punctuation."""
    return "".join(text.split())


def deaf(checkpoint):
    """sherpa-onnx's features are not quite NeMo's. This model's frames differ only by their places in a clip."""
    name = "encoder.pretrained.subsampling.linear.weight"
    weights = checkpoint.weights | {name: torch.zeros_like(checkpoint.weights[name])}
    weights["encoder.pretrained.subsampling.linear.bias"] = torch.linspace(-1, 1, 16)
    with torch.no_grad():
        heard = checkpoint.model_with(weights, torch.float32).encode(torch.zeros(1, 20000), torch.tensor([20000]))[0][0]
    projection = weights["joiner.encoder_projection.weight"]
    projection = projection / (heard @ projection.T).std(0)[:, None]
    weights["joiner.encoder_projection.weight"] = projection
    weights["joiner.encoder_projection.bias"] = -projection @ heard.mean(0)
    return replace(checkpoint, weights=weights)


@pytest.mark.parametrize(("kind", "int8"), [("rnnt", False), pytest.param("tdt", True, marks=slow)])
def test_onnx_asr_gives_our_text_singly_and_in_a_batch(parakeets, kind, int8, tmp_path):
    files = export_model(parakeets[kind], tmp_path, "onnx-asr", int8=int8)
    assert sorted(files) == sorted(tmp_path.iterdir())
    assert json.loads((tmp_path / "config.json").read_text())["model_type"] == f"nemo-conformer-{kind}"
    theirs = onnx_asr.load_model(f"nemo-conformer-{kind}", tmp_path, quantization="int8" if int8 else None)
    expected = our_texts(parakeets[kind], int8)
    assert [letters(theirs.recognize(clip)) for clip in CLIPS] == expected
    assert [*map(letters, theirs.recognize(CLIPS))] == expected


@pytest.mark.parametrize("kind", ["tdt", pytest.param("rnnt", marks=slow)])
def test_sherpa_onnx_gives_our_text_with_weights_apart(parakeets, kind, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.onnx._internal.exporter._onnx_program._LARGE_MODEL_THRESHOLD", 15_000)
    checkpoint = deaf(parakeets[kind])
    export_model(checkpoint, tmp_path)
    assert (tmp_path / "encoder.onnx.data").stat().st_size
    files = [str(tmp_path / name) for name in ("encoder.onnx", "decoder.onnx", "joiner.onnx", "tokens.txt")]
    theirs = sherpa_onnx.OfflineRecognizer.from_transducer(*files, model_type="nemo_transducer")
    streams = [theirs.create_stream() for _ in CLIPS]
    for stream, clip in zip(streams, CLIPS, strict=True):
        stream.accept_waveform(16000, clip)
    theirs.decode_streams(streams)
    assert [letters(stream.result.text) for stream in streams] == our_texts(checkpoint)


@pytest.mark.parametrize("kind", ["rnnt", "tdt"])
def test_transformers_gives_our_text_and_our_tokens_and_the_folder_reads_back(parakeets, kind, tmp_path):
    import transformers

    checkpoint = parakeets[kind]
    export_model(checkpoint, tmp_path, "transformers")
    processor = transformers.AutoProcessor.from_pretrained(tmp_path)
    loader = getattr(transformers, f"AutoModelFor{kind.upper()}")
    theirs, report = loader.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    tokens = theirs.generate(**processor(CLIPS, sampling_rate=16000, return_tensors="pt")).sequences
    expected = our_texts(checkpoint)
    assert [*map(letters, processor.batch_decode(tokens, skip_special_tokens=True))] == expected
    text = "one tone,  Année"
    assert [token + 1 for token in processor.tokenizer(text).input_ids] == checkpoint.tokenizer.encode(text)
    assert our_texts(load_checkpoint(tmp_path)) == expected


@pytest.mark.parametrize("target", ["sherpa-onnx", "onnx-asr"])
def test_features_that_a_client_does_not_compute_are_refused(parakeets, target, tmp_path):
    model = parakeets["tdt"].model
    settings = model.encoder_settings | {"features": model.encoder_settings["features"] | {"win_length": 320}}
    with pytest.raises(UserError, match="win_length=320; use target=transformers"):
        export_model(replace(parakeets["tdt"], model=replace(model, encoder_settings=settings)), tmp_path, target)
