import kaldi_native_fbank
import numpy as np
import pytest
import torch

from asr_app.model.config import FeatureConfig
from asr_app.model.features import Filterbank, Normalization
from tests.factories import micro_model, random_batch, recipe


def kaldi_features(samples, rate):
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.snip_edges, options.frame_opts.samp_freq = 0, False, rate
    options.mel_opts.num_bins, options.mel_opts.high_freq = 80, -400
    bank = kaldi_native_fbank.OnlineFbank(options)
    bank.accept_waveform(rate, samples.tolist())
    bank.input_finished()
    return torch.from_numpy(np.stack([bank.get_frame(frame) for frame in range(bank.num_frames_ready)]))


@pytest.mark.parametrize("rate", [8000, 16000])
def test_each_item_of_a_batch_gets_kaldis_features(real_device, rate):
    batch = random_batch((8079, 8080, 3000, 401, 90), (1,) * 5).to(real_device)
    bank = Filterbank(FeatureConfig(rate, 80, "global")).to(real_device)
    features, lengths = bank(batch.waveforms, batch.waveform_lengths)
    assert features.shape[1] == lengths.max()
    for item, samples in enumerate(batch.waveform_lengths):
        expected = kaldi_features(batch.waveforms[item, :samples], rate)
        torch.testing.assert_close(features[item, : lengths[item]].cpu(), expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_features_are_the_same_fp32_in_any_precision(dtype):
    model, batch = micro_model("model.features.normalization=global")[0], random_batch()
    model.normalization.fit([torch.randn(50, 20) - 8])

    def features():
        return model.normalization(*model.filterbank(batch.waveforms, batch.waveform_lengths))

    before = features()
    model.to(dtype)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(features(), before, rtol=0, atol=0)


@pytest.mark.parametrize("subsampling", [2, 4, 8])
def test_a_few_samples_silence_and_every_short_length_give_finite_output_of_the_declared_length(subsampling):
    model = micro_model(f"model.encoder.subsampling={subsampling}")[0].eval()
    for samples in [1, 2, 79, *range(160, 65 * 160, 160)]:
        waveforms = torch.stack([torch.zeros(samples), torch.randn(samples)])
        encoded, lengths = model.encode(waveforms, torch.tensor([samples] * 2))
        assert lengths.tolist() == [encoded.shape[1]] * 2 == [-(-max(samples // 160, 1) // subsampling)] * 2
        assert encoded.isfinite().all()


@pytest.mark.parametrize("kind", ["global", "utterance"])
def test_normalisation_whitens_the_training_set_and_ignores_padding(kind):
    utterances = [3 * torch.randn(400, 4) + offset for offset in (-9, -5)]
    normalization = Normalization(FeatureConfig(16000, 4, kind))
    normalization.fit(utterances)
    padded = torch.cat([torch.stack(utterances), torch.full((2, 9, 4), 1e3)], dim=1)
    result = normalization(padded, torch.tensor([400, 400]))[:, :400]
    torch.testing.assert_close(torch.std_mean(result, (0, 1), correction=0), (torch.ones(4), torch.zeros(4)))
    assert (result.mean(1).abs().max() < 1e-4) == (kind == "utterance")


@pytest.mark.parametrize("speed", [0.9, 1.0, 1.15])
def test_speed_perturbation_changes_length_and_pitch_together(speed):
    tone = torch.sin(torch.arange(16000) * (2 * torch.pi * 1000 / 16000))[None]
    played, lengths = recipe(f"augmentation.speeds=[{speed}]").augmentation.perturb_speed(tone, torch.tensor([16000]))
    assert lengths.item() == played.shape[1] == pytest.approx(16000 / speed, abs=1)
    assert torch.fft.rfft(played[0], 16000).abs().argmax() == round(1000 * speed)


def test_spec_augment_masks_whole_bands_and_spans_within_its_limits():
    augmentation = recipe(
        "augmentation={frequency_masks:2,frequency_width:10,time_masks_per_second:1,time_width:9}"
    ).augmentation
    lengths = torch.tensor([300, 100] * 50)
    masked = augmentation.mask_spectrum(torch.ones(100, 300, 80), lengths) == 0
    bands, spans = masked.all(1), masked.all(2)
    assert torch.equal(masked, bands[:, None] | spans[..., None])
    assert 10 < bands.sum(1).max() <= 20
    assert 9 < spans[::2].sum(1).max() <= 27
    assert 0 < spans[1::2].sum(1).max() <= 9
    assert not spans[1::2, 100:].any()
