"""transformers' own losses, on its own tiny Parakeet models, are the oracle."""

import copy
import pickle

import pytest
import torch

from asr_app.compat.transformers import use_losses
from tests.loss.oracle import relative_error

BLANK, PAD = 11, 2
every_kind = pytest.mark.parametrize("kind", ["RNNT", "TDT"])


def parakeet(kind, **settings):
    transformers = pytest.importorskip("transformers")
    encoder = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    encoder |= {"subsampling_conv_channels": 4, "num_mel_bins": 16, "initializer_range": 0.3}
    encoder |= dict.fromkeys(("dropout", "layerdrop", "activation_dropout", "attention_dropout"), 0.0)
    sizes = {"vocab_size": 12, "decoder_hidden_size": 8, "num_decoder_layers": 1}
    config = getattr(transformers, f"Parakeet{kind}Config")(
        encoder_config=encoder, blank_token_id=BLANK, pad_token_id=PAD, **sizes, **settings
    )
    return getattr(transformers, f"ParakeetFor{kind}")(config).train()


def batch(kind):
    labels = torch.tensor([[3, 4, 4, 7], [5, 1, -1, -1], [9, -1, -1, -1]])
    labels[labels < 0] = PAD if kind == "TDT" else BLANK
    return {
        "input_features": torch.randn(3, 64, 16),
        "attention_mask": (torch.arange(64) < torch.tensor([[64], [41], [20]])).long(),
        "decoder_input_ids": torch.nn.functional.pad(labels, (1, 0), value=BLANK),
        "labels": labels,
    }


def step(model, inputs):
    """The output, and every trained weight's gradient in one vector."""
    output = model(**inputs)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return output, torch.cat([gradient.flatten() for gradient in torch.autograd.grad(output.loss.sum(), weights)])


def assert_same_step(ours, theirs, inputs):
    (found, gradient), (expected, true_gradient) = step(ours, inputs), step(theirs, inputs)
    torch.testing.assert_close(found.loss, expected.loss, rtol=1e-5, atol=0)
    assert relative_error(gradient, true_gradient) <= 1e-5
    return found, expected


@every_kind
def test_every_reduction_gives_transformers_own_loss_and_gradients(kind):
    theirs, inputs = parakeet(kind), batch(kind)
    use_losses(ours := copy.deepcopy(theirs))
    options = [{"reduction": name} for name in ("mean_volume", "mean_batch", "mean", "sum", "none")]
    for option in ({}, {"sigma": 0.05}, *options):
        found, expected = assert_same_step(ours, theirs, inputs | option)
    assert torch.equal(found.logits, expected.logits)
    assert theirs.loss_function.__module__.startswith("transformers")
    assert ours.loss_function.__module__.startswith("asr_app")
    with pytest.raises(ValueError, match="one of mean_volume"):
        ours(**inputs, reduction="average")


@every_kind
def test_evaluating_generating_and_saving_are_as_before(kind, tmp_path):
    theirs, inputs = parakeet(kind).eval(), batch(kind)
    use_losses(ours := copy.deepcopy(theirs))
    found, expected = assert_same_step(ours, theirs, inputs)
    assert torch.equal(found.logits, expected.logits)
    options = {"decoder_start_token_id": BLANK, "suppress_tokens": list(range(12, 17)) if kind == "TDT" else None}
    audio = {name: inputs[name] for name in ("input_features", "attention_mask")}
    assert torch.equal(*(model.generate(**audio, **options, max_new_tokens=9).sequences for model in (ours, theirs)))
    ours.save_pretrained(tmp_path)
    assert torch.equal(type(theirs).from_pretrained(tmp_path)(**inputs).loss, expected.loss)


def test_a_model_within_another_gets_the_loss_and_its_copies_keep_it():
    theirs, inputs = parakeet("TDT", hidden_act="tanh", durations=[0, 1, 3]), batch("TDT")
    use_losses(torch.nn.ModuleList([ours := copy.deepcopy(theirs)]))
    for model in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert model.loss_function.__module__.startswith("asr_app")
        assert_same_step(model, theirs, inputs)


@every_kind
def test_autocast_gives_an_fp32_loss(kind, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # Its LSTM takes bf16 only with AVX-512.
    model, inputs = parakeet(kind), batch(kind)
    with torch.autocast("cpu", torch.bfloat16):
        expected = model(**inputs).loss
        use_losses(model)
        torch.testing.assert_close(model(**inputs).loss, expected, rtol=torch.finfo(torch.bfloat16).eps, atol=0)


def test_mistakes_are_named():
    model, inputs = parakeet("RNNT"), batch("RNNT")
    with pytest.raises(TypeError, match="not Linear"):
        use_losses(model.joint.head)
    use_losses(model)
    with pytest.raises(ValueError, match="item 1: label 2 is -100"):
        model(**inputs | {"labels": inputs["labels"].masked_fill(inputs["labels"] == BLANK, -100)})
