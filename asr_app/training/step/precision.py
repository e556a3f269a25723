"""Lightning's plugin for each precision. The plugin is all that differs between them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning.pytorch import plugins

from asr_app.errors import UserError
from asr_app.hardware.config import PrecisionConfig
from asr_app.hardware.precision import Precision
from asr_app.torch_private import AlwaysSteppingScaler


@contextmanager
def float32_by_default() -> Iterator[None]:
    """Lightning's true precisions change torch's default dtype within a step, but features must stay fp32."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def build_plugin(precision: Precision, config: PrecisionConfig, device: torch.device) -> plugins.Precision:
    """An instance, never a name: given the name "16-mixed" on a CPU, Lightning would switch to bf16."""
    match precision.name:
        case "16-mixed":
            # The guard has already waited to learn of an overflow, and has removed those gradients.
            scaler = AlwaysSteppingScaler(device.type, config.init_scale, growth_interval=config.growth_interval)
            return plugins.MixedPrecision("16-mixed", device.type, scaler)
        case "bf16-mixed":
            return plugins.MixedPrecision("bf16-mixed", device.type)
        case "bf16-true":
            return plugins.HalfPrecision("bf16-true")
        case "16-true":
            raise UserError(
                "precision=16-true is for inference only: updates underflow in fp16. Use precision=16-mixed"
            )
        case "64-true":
            return plugins.DoublePrecision()
    return plugins.Precision()
