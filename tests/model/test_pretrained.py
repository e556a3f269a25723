"""Our encoders beside the transformers modules that they wrap."""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from asr_app.model.encoders.registry import build_encoder
from asr_app.pretrained.families import read_encoder
from tests.pretrained_models import save_wav2vec2, save_whisper

NEW_LAYERS = {"subsampling": 4, "subsampling_channels": 4, "layers": 1, "width": 8, "heads": 2, "feedforward": 8}
NEW_LAYERS |= {"conv_kernel": 3, "dropout": 0.1, "chunk_frames": 16, "left_chunks": 2}
FAMILIES = [(family, is_large) for family in ("Wav2Vec2", "Hubert", "WavLM") for is_large in (False, True)]


def ours(folder, new_layers=None):
    source = read_encoder(str(folder), with_head=False)
    encoder = build_encoder(source.kind, source.settings | {"new_layers": new_layers})
    encoder.pretrained.load_state_dict(source.weights, assign=True)
    return encoder.eval().requires_grad_(False)


def as_one_batch(encoder, clips):
    """Past the grouping by length, as on a GPU."""
    encoded, lengths = encoder.upper(*encoder.lower(pad_sequence(clips, True), torch.tensor([*map(len, clips)])))
    return [row[:length] for row, length in zip(encoded, lengths, strict=True)]


@pytest.mark.parametrize(("family", "is_large"), FAMILIES)
def test_the_wav2vec2_family_gives_in_a_batch_what_transformers_gives_alone(tmp_path, family, is_large):
    from transformers import Wav2Vec2FeatureExtractor

    theirs, clips = save_wav2vec2(tmp_path, family, False, is_large), [torch.rand(n) for n in (9000, 3100)]
    inputs = (Wav2Vec2FeatureExtractor()(clip.numpy(), sampling_rate=16000, return_tensors="pt") for clip in clips)
    expected, encoder = [theirs(**each).last_hidden_state[0] for each in inputs], ours(tmp_path)
    for frozen_depth in (None, 2):
        encoder.freeze_below(frozen_depth)
        torch.testing.assert_close(as_one_batch(encoder, clips), expected, atol=1e-4, rtol=1e-4)


def test_whisper_gives_what_transformers_gives_for_a_full_window(tmp_path):
    from transformers import WhisperFeatureExtractor

    theirs, clip = save_whisper(tmp_path).model.encoder, 0.1 * torch.randn(32000)
    clip[-400:] = 0  # Theirs is mirrored at the end, and ours is not.
    features = WhisperFeatureExtractor(chunk_length=2)(clip.numpy(), sampling_rate=16000, return_tensors="pt")
    expected = theirs(features.input_features).last_hidden_state[0]
    torch.testing.assert_close(as_one_batch(ours(tmp_path), [clip])[0], expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("save", [save_whisper, save_wav2vec2])
def test_an_output_does_not_depend_on_its_batch_at_any_length(tmp_path, save):
    save(tmp_path)
    encoder, clips = ours(tmp_path, NEW_LAYERS), [0.1 * torch.randn(n) for n in (70001, 1, 32000, 4321)]
    alone = [as_one_batch(encoder, [clip])[0] for clip in clips]
    torch.testing.assert_close(as_one_batch(encoder, clips), alone, atol=1e-4, rtol=1e-4)
    grouped, lengths = encoder(pad_sequence(clips, True), torch.tensor([*map(len, clips)]))
    torch.testing.assert_close(grouped, pad_sequence(alone, True), atol=1e-4, rtol=1e-4)
    assert lengths.tolist() == [*map(len, alone)]
    assert len(alone[0]) * encoder.frame_seconds == pytest.approx(70001 / 16000, abs=0.06)


@pytest.mark.gpu
@pytest.mark.parametrize("save", [save_whisper, save_wav2vec2])
def test_a_gpu_gives_the_cpus_frames_and_never_plans_for_cudnns_attention(tmp_path, save):
    save(tmp_path)
    encoder, clips, allowed = ours(tmp_path, NEW_LAYERS), [0.1 * torch.randn(n) for n in (32000, 4321)], []
    expected = as_one_batch(encoder, clips)
    for layer in encoder.layers:
        layer.register_forward_hook(lambda *_: allowed.append(torch.backends.cuda.cudnn_sdp_enabled()))
    found = as_one_batch(encoder.cuda(), [clip.cuda() for clip in clips])
    torch.testing.assert_close(found, expected, atol=1e-2, rtol=1e-2, check_device=False)  # Convolutions use TF32.
    assert allowed == [False] * 3
