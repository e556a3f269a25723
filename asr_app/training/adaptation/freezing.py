"""Which parts of a model learn, and how fast."""

from dataclasses import replace

import torch
from torch import Tensor

from asr_app.checkpoint.file import Checkpoint
from asr_app.errors import UserError
from asr_app.model.encoders.lora import add_lora, as_adapted, is_factor
from asr_app.model.encoders.pretrained import PRETRAINED_PART, PretrainedEncoder
from asr_app.model.transducer import Transducer
from asr_app.training.config import AdaptationConfig, OptimizerConfig, flatten
from asr_app.training.optim.parameter_groups import freeze, weights_within
from asr_app.training.recipe import Recipe

_ADDED_PIECES_RATE = 0.05  # Their rows have far to go, in few steps.


def stored_model(origin: Checkpoint, recipe: Recipe, added_pieces: int, dtype: torch.dtype) -> Transducer:
    """With the weights that training goes on from."""
    model = origin.model_with({name: w for name, w in origin.weights.items() if not is_factor(name)}, dtype)
    choose_what_learns(model, recipe, added_pieces)
    if recipe.adaptation.method == "lora":
        model.load_state_dict(as_adapted(origin.weights, model) or {})
    return model


def choose_what_learns(model: Transducer, recipe: Recipe, added_pieces: int) -> None:
    """The rows of the last `added_pieces` of the vocabulary learn even in a part that is frozen."""
    if isinstance(model.encoder, PretrainedEncoder):
        _choose_layers(model.encoder, recipe.adaptation, recipe.seed)
    freeze(model, recipe.optimizer.freeze)
    added = slice(model.joiner.vocabulary - added_pieces, model.joiner.vocabulary)

    def of_added_rows(gradient: Tensor) -> Tensor:
        kept = torch.zeros_like(gradient)
        kept[added] = gradient[added]
        return kept

    for name in _frozen_but_for_added_rows(model, recipe.optimizer, added_pieces):
        model.get_parameter(name).requires_grad_().register_hook(of_added_rows)
    for weight in model.parameters():
        if weight.requires_grad:  # It leaves the start's own memory, so that the start stays as it was.
            weight.data = weight.data.clone()


def _choose_layers(encoder: PretrainedEncoder, config: AdaptationConfig, seed: int) -> None:
    layers = encoder.depth if config.layers == "all" else int(config.layers or 0)
    if layers > encoder.depth:
        raise UserError(f"adaptation.layers is {layers}, but the encoder has {encoder.depth}; give that many, or all")
    encoder.freeze_below(None if (config.method, config.layers) == ("tune", "all") else encoder.depth - layers)
    if config.method == "lora":
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            add_lora(encoder, config.lora_rank)


def _frozen_but_for_added_rows(model: Transducer, config: OptimizerConfig, added_pieces: int) -> list[str]:
    return list(filter(Transducer.is_indexed_by_token, weights_within(model, config.freeze))) if added_pieces else []


def fixed_weights(model: Transducer) -> list[str]:
    """The names of a pretrained model's weights that do not learn."""
    is_pretrained = isinstance(model.encoder, PretrainedEncoder)
    return [name for name, weight in model.named_parameters() if is_pretrained and not weight.requires_grad]


def with_own_rates(model: Transducer, recipe: Recipe, added_pieces: int) -> OptimizerConfig:
    """`adaptation.lr` as a factor of the rate. The user's factor for a part of the encoder multiplies it."""
    optimizer, rate = recipe.optimizer, recipe.adaptation.lr
    scales = flatten(optimizer.lr_scales)
    if rate is not None:
        inner = {PRETRAINED_PART: scales.get("encoder", 1.0)} | scales
        scales |= {part: x * rate / optimizer.lr for part, x in inner.items() if part.startswith(PRETRAINED_PART)}
    rows = dict.fromkeys(_frozen_but_for_added_rows(model, optimizer, added_pieces), _ADDED_PIECES_RATE / optimizer.lr)
    return replace(optimizer, lr_scales=rows | scales)
