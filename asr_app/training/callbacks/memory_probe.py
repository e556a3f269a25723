"""Runs out of memory at once, if the run ever would."""

from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from asr_app.progress import ShowProgress

_DESCRIPTION = "Trying the largest batches"


class LargestBatchFirst(Callback):
    """Runs the largest batches forward and backward before the first step, and changes nothing."""

    def __init__(self, show: ShowProgress) -> None:
        self._show = show

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        augmentation = module.settings.augmentation.at_its_largest()
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        unborn_moments = 0 if trainer.optimizers[0].state else 2 * sum(parameter.numel() for parameter in parameters)
        _reserved = torch.empty(unborn_moments, dtype=torch.float32, device=module.device)
        buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]  # Such as a BatchNorm's statistics.
        batches = module.data.largest_batches()
        for done, batch in enumerate(batches):
            self._show(_DESCRIPTION, done, len(batches))
            batch = batch.to(module.device).sometimes_joined(augmentation.join_probability)
            with trainer.precision_plugin.train_step_context():
                loss = module.costs(batch, augmentation).sum()
            torch.autograd.grad(loss, parameters, allow_unused=True)
        self._show(_DESCRIPTION, len(batches), len(batches))
        for buffer, before in buffers:
            buffer.copy_(before)
