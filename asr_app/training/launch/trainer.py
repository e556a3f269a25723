"""Builds the Trainer of `train`, and starts its ranks."""

import sys
from datetime import timedelta
from pathlib import Path

import torch
from lightning.pytorch import Trainer, plugins, profilers
from lightning.pytorch.strategies import DDPStrategy

from asr_app.errors import UserError
from asr_app.training.config import TrainerConfig
from asr_app.training.launch.cluster import find_layout
from asr_app.training.launch.ranks import die_with_parent

PROFILE = "fit-profile"  # How Lightning names the files.
_PROFILERS = {
    "simple": profilers.SimpleProfiler,
    "advanced": profilers.AdvancedProfiler,
    "pytorch": profilers.PyTorchProfiler,
}


def build_trainer(config: TrainerConfig, device: torch.device, precision: plugins.Precision, folder: Path) -> Trainer:
    """Starts the other ranks, if no launcher has, and connects to them. It has no limits: `Pacing` sets those."""
    layout = find_layout(config, device)
    ranks = layout.devices * layout.nodes
    if ranks > 1 and not layout.launched and hasattr(sys, "ps1"):
        raise UserError("further ranks run the program again, which a notebook cannot; use a script, or one device")
    unused, timeout = config.strategy.endswith("true"), timedelta(minutes=config.timeout_minutes)
    distributed = ranks > 1 or config.strategy != "auto"
    trainer = Trainer(
        accelerator=device.type,
        devices=config.devices if isinstance(config.devices, list) else layout.devices,
        num_nodes=layout.nodes,
        strategy=DDPStrategy(timeout=timeout, find_unused_parameters=unused) if distributed else "auto",
        plugins=[precision, layout.environment],
        profiler=config.profiler and _PROFILERS[config.profiler](dirpath=folder, filename="profile"),
        default_root_dir=folder,
        accumulate_grad_batches=config.accumulate_grad_batches,
        max_epochs=-1,
        check_val_every_n_epoch=None,
        val_check_interval=sys.maxsize,
        log_every_n_steps=config.log_every_n_steps,
        num_sanity_val_steps=0,
        inference_mode=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    if trainer.strategy.launcher is not None:
        trainer.strategy.launcher.launch(trainer.strategy.setup_environment, trainer=trainer)
    if trainer.local_rank > 0 and not layout.launched:
        die_with_parent()
    return trainer
