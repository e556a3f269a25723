import warnings

import pytest
import torch

from asr_app.model.encoders.dropout import Dropout
from asr_app.model.encoders.layers import SelfAttention, rotary_tables
from asr_app.training.step.objective import training_costs
from tests.factories import micro_model, random_batch
from tests.loss.oracle import DTYPES


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("conv_kernel", [0, 3])
@pytest.mark.parametrize("predictor", ["stateless", "lstm"])
@pytest.mark.parametrize("ctc_weight", [0, 0.3])
def test_the_whole_model_takes_a_step_in_any_dtype(real_device, dtype, conv_kernel, predictor, ctc_weight):
    model, settings = micro_model(
        f"model.encoder.conv_kernel={conv_kernel}",
        f"model.predictor.kind={predictor}",
        f"loss.ctc_weight={ctc_weight}",
        "loss=pruned",
    )
    model.to(real_device, dtype).predictor.dropout.eval()
    batch, before = random_batch().to(real_device), [parameter.clone() for parameter in model.parameters()]
    encoded = model.encode(batch.waveforms, batch.waveform_lengths, settings.augmentation)
    losses = [type(settings.loss)(**vars(settings.loss) | {"kind": kind}) for kind in ("full", "fused", "pruned")]
    costs = torch.stack([training_costs(model, *encoded, batch, loss, 0) for loss in losses])
    assert costs.dtype == (torch.float64 if dtype == torch.float64 else torch.float32)
    torch.testing.assert_close(costs[0], costs[1], rtol=8 * torch.finfo(dtype).eps, atol=0)
    costs.mean().backward()
    (torch.optim.SGD if dtype == torch.float16 else torch.optim.AdamW)(model.parameters(), lr=0.01).step()
    for name, parameter in model.named_parameters():
        stays_fp32 = dtype == torch.bfloat16 and name.startswith("predictor.lstm.")
        assert parameter.dtype == parameter.grad.dtype == (torch.float32 if stays_fp32 else dtype)
        assert parameter.isfinite().all()
        assert parameter.grad.isfinite().all()
        assert parameter.grad.any()
    assert not all(map(torch.equal, before, model.parameters()))


@pytest.mark.parametrize("normalization", ["global", "utterance"])
@pytest.mark.parametrize("subsampling", [4, 8])
def test_a_short_clip_is_encoded_the_same_beside_a_long_one(real_device, normalization, subsampling):
    overrides = (f"model.features.normalization={normalization}", f"model.encoder.subsampling={subsampling}")
    model = micro_model(*overrides, "model.encoder.layers=2")[0].eval().to(real_device, torch.float64)
    batch = random_batch((16100, 320000), (1, 1)).to(real_device)
    together, lengths = model.encode(batch.waveforms, batch.waveform_lengths)
    alone, _ = model.encode(batch.waveforms[:1, :16100], batch.waveform_lengths[:1])
    torch.testing.assert_close(together[:1, : lengths[0]], alone, rtol=0, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_attention_in_half_survives_large_scores_and_a_fully_masked_row(real_device, dtype):
    attention = SelfAttention(micro_model()[1].model.encoder).to(real_device, dtype)
    attention.inputs.weight.data *= 30
    x = torch.randn(2, 8, 16, dtype=dtype, device=real_device, requires_grad=True)
    mask = (torch.arange(8) < torch.tensor([[4], [0]]))[:, None, None].to(real_device)
    out = attention(x, mask, rotary_tables(8, 8, real_device))
    out.sum().backward()
    assert out.isfinite().all()
    assert x.grad.isfinite().all()


def test_attention_depends_on_relative_positions_alone():
    attention, x = SelfAttention(micro_model()[1].model.encoder), torch.randn(1, 6, 16)
    mask, tables = torch.ones(6, 6, dtype=torch.bool), rotary_tables(40, 8, x.device)
    here, later, apart = (
        attention(x, mask, [t[rows] for t in tables]) for rows in (slice(6), slice(34, 40), slice(0, 12, 2))
    )
    torch.testing.assert_close(here, later)
    assert not torch.allclose(here, apart, atol=1e-3)


@pytest.mark.parametrize("kind", ["stateless", "lstm"])
def test_a_predictor_gives_the_same_step_by_step(kind):
    predictor = micro_model(f"model.predictor={{kind:{kind},layers:2,context:3}}")[0].predictor.eval()
    targets, state = torch.randint(1, 12, (3, 5)), predictor.empty_state(3)
    for expected, tokens in zip(predictor(targets).unbind(1), [torch.zeros(3).long(), *targets.T], strict=True):
        output, state = predictor.step(tokens, state)
        torch.testing.assert_close(output, expected)


def test_dropout_drops_its_share_at_every_place_and_keeps_the_mean():
    out = Dropout(0.3)(torch.ones(50001, 4))
    assert (out == 0).float().mean(0).tolist() == pytest.approx([0.3] * 4, abs=0.01)
    assert out.mean().item() == pytest.approx(1, abs=0.01)
    assert Dropout(0.3).eval()(torch.ones(9)).eq(1).all()


def test_an_lstm_stays_fp32_in_a_bf16_model_so_that_cudnn_can_flatten_it(real_device):
    predictor = micro_model("model.predictor.kind=lstm")[0].predictor.eval().to(real_device)
    targets = torch.tensor([[3, 1, 4]], device=real_device)
    exact, weight = predictor(targets), predictor.lstm.weight_hh_l0.detach().clone()
    predictor.bfloat16()
    assert predictor.lstm.weight_hh_l0.equal(weight)
    with warnings.catch_warnings(action="error"):  # cuDNN warns of weights that are not one block.
        torch.testing.assert_close(predictor(targets), exact.bfloat16(), rtol=0, atol=2**-7)


@torch.no_grad()
def test_a_searchs_few_rows_get_the_logits_that_training_would():
    joiner = micro_model("model.durations=[0,1]", vocabulary=1500)[0].joiner
    frames, predicted = torch.randn(3, 2, 16), torch.randn(3, 1, 16)
    torch.testing.assert_close(joiner.eval()(frames, predicted), joiner.train()(frames, predicted))
