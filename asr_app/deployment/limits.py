"""What each client cannot run, and what it does otherwise than we do."""

from collections.abc import Iterator

from asr_app.checkpoint.file import Checkpoint
from asr_app.decoding.config import DecodingConfig
from asr_app.deployment.conformer_graphs import ASSUMED_SUBSAMPLING
from asr_app.deployment.nemo_graphs import has_nemos_parts
from asr_app.errors import UserError
from asr_app.model.config import TRANSFORMER, Architecture

_DEFAULT_FEATURES = {"sample_rate": 16000, "mel_bins": 80}  # sherpa-onnx's. It does not read a Conformer's own.
# Both ONNX clients compute Parakeet's features themselves.
_NEMOS_FEATURES = {"sampling_rate": 16000, "hop_length": 160, "win_length": 400, "n_fft": 512, "preemphasis": 0.97}
_ONNX_ASR_BINS = (80, 128)


def require_servable(checkpoint: Checkpoint, target: str, streaming: bool) -> None:
    model = checkpoint.model
    if has_nemos_parts(model):
        _require_nemos_features(model, target)
    elif model.encoder_kind == TRANSFORMER:
        _require_a_conformer(model, target)
    else:
        raise UserError(
            f"export cannot take the encoder kind {model.encoder_kind!r}: no client computes its features. Use "
            "transcribe or Recognizer, which precision=int8 makes faster"
        )
    if streaming and not checkpoint.model.streams:
        raise UserError("streaming=true needs a model that was trained in chunks; use model.streaming=dynamic")
    if checkpoint.tokenizer.spellings() is None:
        raise UserError(f"{target} cannot serve this tokenizer, as its files cannot hold denormalisation rules")


def _require_nemos_features(model: Architecture, target: str) -> None:
    features = model.encoder_settings["features"]
    unlike = [key for key, value in _NEMOS_FEATURES.items() if features[key] != value]
    if target == "onnx-asr" and features["feature_size"] not in _ONNX_ASR_BINS:
        unlike.append("feature_size")
    if unlike and target != "transformers":
        raise UserError(
            f"{target} cannot compute features with {unlike[0]}={features[unlike[0]]}; use target=transformers"
        )


def _require_a_conformer(model: Architecture, target: str) -> None:
    if target != "sherpa-onnx":
        raise UserError(
            f"target={target} takes only Parakeet, and not the encoder kind {model.encoder_kind!r}, whose features "
            "it does not compute; use target=sherpa-onnx"
        )
    if model.durations:
        raise UserError(
            "sherpa-onnx cannot serve this TDT model, as it follows durations only for Parakeet, whose features "
            "differ from ours; train with model.durations=[]"
        )
    if model.predictor.kind != "stateless":
        raise UserError(
            "sherpa-onnx cannot serve an LSTM predictor on our encoder, as it passes the last few tokens and keeps no "
            "state; train with model.predictor.kind=stateless"
        )


def differences(checkpoint: Checkpoint, target: str, streaming: bool) -> Iterator[str]:
    """A sentence for each thing that the user of an export must know."""
    is_nemo = has_nemos_parts(checkpoint.model)
    decoding = DecodingConfig(**checkpoint.decoding).resolved(checkpoint.heads, checkpoint.traits.is_greedy)
    left = {
        "the language model": decoding.lm and decoding.lm_weight,
        f"the CTC head (decoding.ctc_weight={decoding.ctc_weight})": decoding.ctc_weight,
        "the CTC head, which reranks the beam": decoding.ctc_weight is None,
        "the stored hotwords": decoding.hotwords,
        "the stored language": checkpoint.decoding.get("language"),
    }
    if names := [name for name, is_used in left.items() if is_used]:
        symbols = "" if is_nemo else " decoding.max_symbols_per_frame=1"
        yield (
            f"The export leaves behind {' and '.join(names)}, so its WER may be higher. To measure it, evaluate with "
            f"decoding=greedy{symbols} decoding.ctc_weight=0 decoding.lm_weight=0."
        )
    if target == "onnx-asr" and "<0xFF>" in checkpoint.tokenizer.pieces():
        yield "onnx-asr writes a letter that has no piece of its own as its bytes, such as <0xC3><0xA9>."
    if target == "sherpa-onnx" and is_nemo:
        yield 'Give sherpa-onnx model_type="nemo_transducer".'
    if not is_nemo:
        yield from _of_a_conformer(checkpoint.model, streaming)


def _of_a_conformer(model: Architecture, streaming: bool) -> Iterator[str]:
    subsampling = model.encoder_settings["subsampling"]
    if subsampling < ASSUMED_SUBSAMPLING:
        factor = ASSUMED_SUBSAMPLING // subsampling
        yield (
            f"sherpa-onnx's token times are wrong for this model: it assumes a subsampling of {ASSUMED_SUBSAMPLING}, "
            f"not {subsampling}. Divide them by {factor}."
        )
        if streaming:
            yield f"Its endpoints overrate silence likewise, so multiply their trailing silences by {factor}."
    features = model.encoder_settings["features"]
    if any(features[key] != default for key, default in _DEFAULT_FEATURES.items()):
        yield f"Give sherpa-onnx sample_rate={features['sample_rate']} and feature_dim={features['mel_bins']}."
