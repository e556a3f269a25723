"""What torchrun and srun tell a process of its place among the others."""

import os
from typing import NamedTuple

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # From here, SLURM's step ids stand for a batch script or an interactive shell.


class Rank(NamedTuple):
    number: int = 0
    of: int = 1
    local: int = 0  # On its node.


def launched_rank() -> Rank:
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return Rank(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))
    if is_task_of_srun() and srun_tasks() > 1:
        return Rank(int(os.environ["SLURM_PROCID"]), srun_tasks(), int(os.environ.get("SLURM_LOCALID", 0)))
    return Rank()


def is_task_of_srun() -> bool:
    """sbatch and salloc set the job's variables too, but only srun sets a step's. With --pty, it started a shell."""
    step = os.environ.get("SLURM_STEP_ID", os.environ.get("SLURM_STEPID", ""))
    # Tasks that such a shell starts may inherit its variables, but not its terminal.
    in_shell = "SLURM_PTY_PORT" in os.environ and any(map(os.isatty, range(3)))
    return step.isdigit() and int(step) < _FIRST_SPECIAL_STEP and not in_shell


def srun_tasks() -> int:
    return slurm_count("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")


def slurm_count(*names: str) -> int:
    """The first of these variables that is set, or else 1."""
    return int(next((os.environ[name] for name in names if name in os.environ), 1))
