"""Which parts of a pretrained encoder learn, and how fast."""

from dataclasses import replace

import torch

from asr_app.checkpoint.file import Checkpoint
from asr_app.errors import UserError
from asr_app.model.encoders.lora import add_lora, as_adapted, is_factor
from asr_app.model.encoders.pretrained import PRETRAINED_PART, PretrainedEncoder
from asr_app.model.transducer import Transducer
from asr_app.training.config import AdaptationConfig, OptimizerConfig, flatten


def stored_model(origin: Checkpoint, config: AdaptationConfig, seed: int, dtype: torch.dtype) -> Transducer:
    """With the weights that training goes on from."""
    model = origin.model_with({name: w for name, w in origin.weights.items() if not is_factor(name)}, dtype)
    choose_what_learns(model, config, seed)
    if config.method == "lora":
        model.load_state_dict(as_adapted(origin.weights, model) or {})
    return model


def choose_what_learns(model: Transducer, config: AdaptationConfig, seed: int) -> None:
    encoder = model.encoder
    if not isinstance(encoder, PretrainedEncoder):
        return
    layers = encoder.depth if config.layers == "all" else int(config.layers or 0)
    if layers > encoder.depth:
        raise UserError(f"adaptation.layers is {layers}, but the encoder has {encoder.depth}; give that many, or all")
    encoder.freeze_below(None if (config.method, config.layers) == ("tune", "all") else encoder.depth - layers)
    if config.method == "lora":
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            add_lora(encoder, config.lora_rank)
    for weight in model.parameters():
        if weight.requires_grad:  # It leaves the start's own memory, so that the start stays as it was.
            weight.data = weight.data.clone()


def fixed_weights(model: Transducer) -> list[str]:
    """The names of the pretrained weights that do not learn."""
    weights = model.named_parameters()
    return [name for name, weight in weights if name.startswith(f"{PRETRAINED_PART}.") and not weight.requires_grad]


def with_own_rate(optimizer: OptimizerConfig, config: AdaptationConfig) -> OptimizerConfig:
    """`adaptation.lr` as a factor of the rate. The user's factor for a part of the encoder multiplies it."""
    if config.lr is None:
        return optimizer
    scales = flatten(optimizer.lr_scales)
    inner = {PRETRAINED_PART: scales.get("encoder", 1.0)} | scales
    own = {part: scale * config.lr / optimizer.lr for part, scale in inner.items() if part.startswith(PRETRAINED_PART)}
    return replace(optimizer, lr_scales=scales | own)
