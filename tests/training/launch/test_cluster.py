"""Launches, by the variables that the manuals of sbatch, salloc and srun list."""

import pytest
import torch

from asr_app.errors import UserError
from asr_app.training.launch.cluster import find_layout
from tests.factories import recipe

JOB = {"JOB_ID": "7", "JOB_NAME": "asr", "NTASKS": "2", "NNODES": "1", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}
STEP = JOB | {"STEP_ID": "0", "STEP_NUM_TASKS": "2", "STEP_NUM_NODES": "1", "STEP_TASKS_PER_NODE": "2"}


@pytest.fixture
def layout(monkeypatch):
    def find(slurm, *overrides, gpus=None):
        for name, value in slurm.items():
            monkeypatch.setenv(f"SLURM_{name}", value)
        monkeypatch.delenv("LOCAL_RANK", raising=False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        found = find_layout(recipe("trainer=ddp", *overrides).trainer, torch.device("cuda" if gpus else "cpu"))
        return found.devices, found.nodes, found.launched

    return find


@pytest.mark.parametrize("name", ["asr", "bash", "interactive"])
def test_srun_is_followed_under_any_job_name_and_without_ntasks_per_node(layout, name):
    assert layout(STEP | {"JOB_NAME": name}, gpus=2) == (2, 1, True)


def test_srun_from_within_a_shell_of_sruns_is_followed(layout, monkeypatch):
    monkeypatch.setattr("os.isatty", lambda _: False)
    assert layout(STEP | {"PTY_PORT": "1"}) == (2, 1, True)


def test_a_step_may_be_smaller_than_its_job(layout):
    assert layout(STEP | {"NTASKS": "16", "NNODES": "2"}) == (2, 1, True)


@pytest.mark.parametrize(
    "slurm",
    [JOB, JOB | {"STEP_ID": "4294967290"}, STEP | {"JOB_NAME": "bash", "PTY_PORT": "1"}],
    ids=["sbatch", "salloc", "srun --pty bash"],
)
def test_a_shell_on_one_node_starts_its_own_ranks(layout, monkeypatch, slurm):
    monkeypatch.setattr("os.isatty", lambda _: "PTY_PORT" in slurm)
    assert layout(slurm, gpus=4) == (4, 1, False)


def test_tasks_that_nothing_started_are_pointed_out(layout, caplog):
    assert layout(JOB) == (1, 1, False)
    assert "srun did not start them" in caplog.text


def test_a_lone_task_starts_its_own_ranks(layout):
    assert layout(STEP | {"NTASKS": "1", "STEP_NUM_TASKS": "1"}, "trainer.devices=[1,3]", gpus=4) == (2, 1, False)


@pytest.mark.parametrize(
    ("slurm", "override", "gpus", "message"),
    [
        (JOB | {"NNODES": "2"}, "seed=0", 1, "write `srun python"),
        (STEP, "seed=0", 1, "--gpus-per-node=2 in place of --gpus-per-task"),
        (STEP, "trainer.devices=1", 2, "use trainer=ddp"),
        (STEP | {"STEP_NUM_TASKS": "4", "STEP_NUM_NODES": "2", "STEP_TASKS_PER_NODE": "3,1"}, "seed=0", 4, "unevenly"),
        ({}, "trainer.devices=[1,3]", 2, "torch sees 2 GPUs"),
        ({}, "trainer.devices=[0]", None, "on the CPU; give a count"),
    ],
)
def test_what_cannot_work_is_refused_with_the_remedy(layout, slurm, override, gpus, message):
    with pytest.raises(UserError, match=message):
        layout(slurm, override, gpus=gpus)
