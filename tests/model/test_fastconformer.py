"""Our FastConformer beside transformers'."""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from asr_app.errors import UserError
from asr_app.model.encoders.parakeet import ParakeetEncoder

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
SIZES |= {"subsampling_conv_channels": 4, "initializer_range": 0.3}
FEATURES = {"feature_size": 80, "sampling_rate": 16000, "hop_length": 160, "n_fft": 512, "win_length": 400}
FEATURES |= {"preemphasis": 0.97}
UNUSUAL = {"attention_bias": False, "convolution_bias": False, "scale_input": False, "hidden_act": "gelu"}
UNUSUAL |= {"subsampler_hidden_act": "silu", "subsampling_factor": 4, "subsampling_conv_kernel_size": 5}


def both(**changes):
    import transformers

    theirs = transformers.ParakeetEncoder(transformers.ParakeetEncoderConfig(**SIZES | changes)).eval()
    with torch.no_grad():
        for name, weight in theirs.state_dict().items():
            if "running" in name or name.endswith("bias"):
                weight.uniform_(0.2, 0.6)
    ours = ParakeetEncoder(theirs.config.to_dict(), FEATURES, None).eval()
    ours.pretrained.load_state_dict({name: each.clone() for name, each in theirs.state_dict().items()}, assign=True)
    return ours, theirs


@pytest.mark.parametrize("changes", [{}, UNUSUAL])
def test_a_batch_end_to_end_or_padded_gives_what_transformers_gives_alone(changes, monkeypatch):
    monkeypatch.setattr("asr_app.model.encoders.parakeet._GROUP_SECONDS", 1)
    monkeypatch.setattr("asr_app.model.encoders.fastconformer._TILE_FRAMES", 3)
    ours, theirs = both(**changes)
    clips = [0.1 * torch.randn(count) for count in (9000, 400, 20001, 1290)]
    batch = pad_sequence(clips, True), torch.tensor([*map(len, clips)])
    features, counts = ours.features(*batch)
    expected = [theirs(rows[None, :count]).last_hidden_state[0] for rows, count in zip(features, counts, strict=True)]
    sum(rows[:, 0].sum() for rows in expected).backward()
    for encoded, lengths in (ours(*batch), ours.encode_features(features, counts)):
        found = [rows[:length] for rows, length in zip(encoded, lengths, strict=True)]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
        ours.zero_grad()
        sum(rows[:, 0].sum() for rows in found).backward()
        for name, weight in ours.pretrained.named_parameters():
            torch.testing.assert_close(weight.grad, theirs.get_parameter(name).grad, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("changes", [{}, UNUSUAL, {"subsampling_conv_kernel_size": 1}])
def test_subsampling_in_tiles_gives_what_it_gives_whole_wherever_an_utterance_ends(changes, monkeypatch):
    monkeypatch.setattr("asr_app.model.encoders.fastconformer._TILE_FRAMES", 2)
    subsampling = both(**changes)[0].pretrained.subsampling
    utterances = [torch.randn(count, 80) for count in range(1, 60)]
    expected = [subsampling(each[None], torch.tensor([len(each)]))[0][0] for each in utterances]
    torch.testing.assert_close(subsampling.unpadded(utterances), expected, atol=1e-4, rtol=1e-4)


def test_an_activation_that_it_lacks_is_named():
    with pytest.raises(UserError, match="activation is 'mish'"):
        both(hidden_act="mish")
