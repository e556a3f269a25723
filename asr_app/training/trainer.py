"""Builds Lightning's Trainer, and starts its ranks."""

import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from lightning.pytorch import Trainer, plugins
from lightning.pytorch.plugins import environments
from lightning.pytorch.strategies import DDPStrategy

from asr_app.errors import UserError, require_choice, require_positive
from asr_app.training.progress import Progress
from asr_app.training.ranks import die_with_parent


@dataclass(frozen=True)
class TrainerConfig:
    accelerator: str
    devices: Any  # A count, or "auto".
    num_nodes: Any  # Likewise.
    max_epochs: int | None
    max_steps: int | None
    accumulate_grad_batches: int
    checkpoint_minutes: float
    timeout_minutes: float
    log_every_n_steps: int

    def __post_init__(self) -> None:
        require_choice("trainer.accelerator", self.accelerator, ("auto", "cpu", "cuda", "gpu"))
        for name in ("devices", "num_nodes"):
            if (value := getattr(self, name)) != "auto" and not (isinstance(value, int) and value > 0):
                raise UserError(f"trainer.{name} must be a positive count or auto, not {value!r}")
        require_positive("trainer", self, "max_epochs", "max_steps", "accumulate_grad_batches", "log_every_n_steps")
        require_positive("trainer", self, "checkpoint_minutes", "timeout_minutes")
        if self.max_epochs is None and self.max_steps is None:
            raise UserError("the run would never end; give trainer.max_epochs or trainer.max_steps")

    def is_finished(self, progress: Progress) -> bool:
        out_of_epochs = self.max_epochs is not None and progress.epoch >= self.max_epochs
        out_of_steps = self.max_steps is not None and progress.step >= self.max_steps
        return (out_of_epochs or out_of_steps) and progress.validated_step == progress.step

    def ranks(self, device: torch.device) -> tuple[int, int]:
        """Processes on each node, and nodes. "auto" follows torchrun or SLURM, or else takes every GPU."""
        launched = _launched_ranks()
        gpus = torch.cuda.device_count() if device.type == "cuda" else None
        devices, nodes = launched or (gpus or 1, 1)
        wanted = (
            devices if self.devices == "auto" else self.devices,
            nodes if self.num_nodes == "auto" else self.num_nodes,
        )
        if launched and launched != wanted:
            raise UserError(
                f"the launcher started {devices} processes on each of {nodes} nodes, but trainer.devices={wanted[0]} "
                f"and trainer.num_nodes={wanted[1]}; use trainer=ddp, which follows the launcher"
            )
        if gpus is not None and wanted[0] > gpus:
            raise UserError(f"trainer.devices={wanted[0]}, but torch sees {gpus} GPUs")
        return wanted


def _launched_ranks() -> tuple[int, int] | None:
    if environments.TorchElasticEnvironment.detect():
        local = int(os.environ["LOCAL_WORLD_SIZE"])
        return local, int(os.environ["WORLD_SIZE"]) // local
    if environments.SLURMEnvironment.detect() and int(os.environ["SLURM_NTASKS"]) > 1:
        nodes = int(os.environ.get("SLURM_NNODES", "1"))
        return int(os.environ["SLURM_NTASKS"]) // nodes, nodes
    return None


def build_trainer(config: TrainerConfig, device: torch.device, precision: plugins.Precision) -> Trainer:
    """Starts the other ranks, if no launcher has, and connects to them.

    The run's own `Progress` decides where it starts and ends, so the Trainer has no limit and restores nothing.
    """
    devices, nodes = config.ranks(device)
    timeout = timedelta(minutes=config.timeout_minutes)
    # A lone SLURM task starts its other ranks itself, as on any one machine.
    environment = [] if _launched_ranks() else [environments.LightningEnvironment()]
    trainer = Trainer(
        accelerator=device.type,
        devices=devices,
        num_nodes=nodes,
        strategy=DDPStrategy(timeout=timeout) if devices * nodes > 1 else "auto",
        plugins=[precision, *environment],
        accumulate_grad_batches=config.accumulate_grad_batches,
        max_epochs=-1,
        reload_dataloaders_every_n_epochs=1,
        use_distributed_sampler=False,
        num_sanity_val_steps=0,
        inference_mode=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    if trainer.strategy.launcher is not None:
        trainer.strategy.launcher.launch(trainer.strategy.setup_environment, trainer=trainer)
    if trainer.local_rank > 0 and not _launched_ranks():
        die_with_parent()
    return trainer
