"""Who started this process, and so how many ranks there are."""

import logging
import os
import re
from dataclasses import dataclass

import torch
from lightning.pytorch.plugins import environments

from asr_app.errors import UserError
from asr_app.hardware.launchers import is_task_of_srun, slurm_count, srun_tasks
from asr_app.training.config import TrainerConfig
from asr_app.training.launch.lightning_private import UncheckedSlurmEnvironment

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    devices: int  # Ranks on each node.
    nodes: int
    environment: environments.ClusterEnvironment
    launched: bool  # Whether torchrun or srun has started every rank. Otherwise the first starts the others.


class _SrunEnvironment(UncheckedSlurmEnvironment):
    """Goes by the step, where Lightning's goes by the job."""

    def world_size(self) -> int:
        return srun_tasks()

    @property
    def main_address(self) -> str:
        if nodes := os.environ.get("SLURM_STEP_NODELIST"):
            os.environ.setdefault("MASTER_ADDR", self.resolve_root_node_address(nodes))
        return super().main_address


def find_layout(config: TrainerConfig, device: torch.device) -> Layout:
    """`auto` follows torchrun or srun, or else takes every GPU. What could only hang is refused."""
    gpus = torch.cuda.device_count() if device.type == "cuda" else None
    if isinstance(config.devices, list) and (gpus is None or max(config.devices) >= gpus):
        seen = "the run is on the CPU; give a count" if gpus is None else f"torch sees {gpus} GPUs, numbered from 0"
        raise UserError(f"trainer.devices={config.devices} lists GPUs, but {seen}")
    launcher = _launcher()
    devices, nodes = (launcher.devices, launcher.nodes) if launcher else (gpus or 1, 1)
    count = len(config.devices) if isinstance(config.devices, list) else config.devices
    wanted_devices = devices if count == "auto" else count
    wanted_nodes = nodes if config.num_nodes == "auto" else config.num_nodes
    if launcher and (devices, nodes) != (wanted_devices, wanted_nodes):
        raise UserError(
            f"the launcher started {devices} processes on each of {nodes} nodes, but trainer.devices={config.devices} "
            f"and trainer.num_nodes={config.num_nodes}; use trainer=ddp, which follows the launcher"
        )
    if gpus is not None and wanted_devices > gpus:
        if launcher and isinstance(launcher.environment, _SrunEnvironment):
            raise UserError(
                f"{devices} tasks share this node, but each sees {gpus} GPUs, and NCCL needs each to see them all; ask "
                f"for --gpus-per-node={devices} in place of --gpus-per-task, or add --gpu-bind=none"
            )
        raise UserError(f"trainer.devices={wanted_devices}, but torch sees {gpus} GPUs")
    if launcher is None:
        _check_unlaunched_job(config, wanted_nodes)
    return launcher or Layout(wanted_devices, wanted_nodes, environments.LightningEnvironment(), launched=False)


def _launcher() -> Layout | None:
    if environments.TorchElasticEnvironment.detect():
        local = int(os.environ["LOCAL_WORLD_SIZE"])
        return Layout(local, int(os.environ["WORLD_SIZE"]) // local, environments.TorchElasticEnvironment(), True)
    tasks, nodes = srun_tasks(), slurm_count("SLURM_STEP_NUM_NODES", "SLURM_NNODES")
    if tasks == 1 or not is_task_of_srun():  # A lone task starts its other ranks itself, as on any one machine.
        return None
    spread = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")  # Such as "2(x3),1".
    if tasks % nodes or len(set(re.findall(r"(?:^|,)(\d+)", spread))) > 1:
        raise UserError(f"srun spread {tasks} tasks unevenly over {nodes} nodes; give it --ntasks-per-node")
    return Layout(tasks // nodes, nodes, _SrunEnvironment(auto_requeue=False), True)


def _check_unlaunched_job(config: TrainerConfig, nodes: int) -> None:
    if "SLURM_JOB_ID" not in os.environ or is_task_of_srun() or "LOCAL_RANK" in os.environ:
        return
    remedy = "write `srun python -m asr_app.train trainer=ddp ...`"
    if nodes > 1 or (config.num_nodes == "auto" and slurm_count("SLURM_JOB_NUM_NODES", "SLURM_NNODES") > 1):
        raise UserError(f"this SLURM job has several nodes, but only srun starts a process on each; {remedy}")
    if (tasks := slurm_count("SLURM_NTASKS")) > 1:
        log.warning("This SLURM job has %d tasks, but srun did not start them; to use them, %s.", tasks, remedy)
