"""Parts of a model by name, such as `encoder` or `encoder.layers.0`: which are frozen, and how fast each learns."""

import difflib
from collections.abc import Collection, Iterable

from torch import nn

from asr_app.errors import UserError
from asr_app.training.config import OptimizerConfig, flatten


def weights_within(model: nn.Module, parts: Collection[str]) -> list[str]:
    return [name for name, _ in model.named_parameters() if any(part in parts for part in _parts_of(name))]


def freeze(model: nn.Module, parts: Collection[str]) -> None:
    parameters = dict(model.named_parameters())
    _require_known("optimizer.freeze", parts, parameters)
    for name in weights_within(model, parts):
        parameters[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise UserError("optimizer.freeze leaves nothing to train; take a part out of it")


def rate_scales(names: Collection[str], config: OptimizerConfig) -> dict[str, float]:
    """Each parameter's factor on the learning rate: that of the smallest listed part that holds it, or 1."""
    scales = flatten(config.lr_scales)
    _require_known("optimizer.lr_scales", scales, names)
    return {name: next((scales[part] for part in _parts_of(name) if part in scales), 1.0) for name in names}


def _parts_of(name: str) -> list[str]:
    """From the parameter itself outwards."""
    return [name.rsplit(".", depth)[0] for depth in range(name.count(".") + 1)]


def _require_known(key: str, parts: Iterable[str], names: Iterable[str]) -> None:
    known = {part for name in names for part in _parts_of(name)}
    for part in parts:
        if part not in known:
            examples = difflib.get_close_matches(part, known) or sorted(name for name in known if "." not in name)
            raise UserError(f"{key} names {part!r}, which is no part of this model; it has {', '.join(examples)}")
