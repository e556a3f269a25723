"""Several CPU ranks, over gloo on the loopback interface."""

import signal
from contextlib import ExitStack

import pytest
import torch

from tests.factories import write_manifest
from tests.training.faults import NanAudio
from tests.training.runs import curves, finish, free_port, last, launched, learnt, run
from tests.training.step.test_guard import PLAIN, assert_gradient_of_the_joined_batch


def ddp(ranks, folder):
    return ["trainer=ddp", f"trainer.devices={ranks}", f"run_dir={folder}"]


def assert_same_run(folder, alone):
    """A step deals out the same batches with the same seeds, whether to ranks or to accumulation."""
    torch.testing.assert_close(learnt(last(folder)), learnt(last(alone)), rtol=1e-7, atol=1e-9)
    for name in ("valid/wer", "valid/cer", "valid/loss", "train/loss"):
        assert curves(folder)[name][-1] == pytest.approx(curves(alone)[name][-1])


def test_two_ranks_give_the_gradient_of_the_joined_batch_and_synchronise_once(micro, tmp_path):
    settings = [*micro, *PLAIN, f"data.valid={write_manifest(tmp_path / 'one.jsonl', [30])}"]
    arguments = [*settings, *ddp(2, tmp_path / "two"), "trainer.accumulate_grad_batches=4"]
    with launched("-m", "tests.training.faults", *arguments, FAULTS="CountReductions:1:0") as job:
        out, errors = finish(job)
    assert out == "reductions: 1\n"
    assert "Warning" not in errors
    assert errors.count("Trained a") == errors.count("Epoch 1") == 1
    assert_gradient_of_the_joined_batch(tmp_path / "two", settings)
    run(tmp_path / "one", *settings, "trainer.accumulate_grad_batches=8")
    assert_same_run(tmp_path / "two", tmp_path / "one")


@pytest.mark.slow
def test_ranks_skip_together_stop_together_and_resume_as_another_number(micro, tmp_path):
    settings = [*micro, "precision=64-true", "trainer.max_epochs=2"]
    faults = "NanAudio:1:2 Terminate:3:1"
    with launched("-m", "tests.training.faults", *settings, *ddp(3, tmp_path / "three"), FAULTS=faults) as job:
        errors = finish(job, None)[1]
    assert errors.count("Skipped step 1") == errors.count("Stopped by SIGTERM after step 3") == 1
    assert [last(tmp_path / "three").training.progress[key] for key in ("step", "updates", "skips")] == [3, 2, 1]
    settings.append("trainer.accumulate_grad_batches=3")
    run(tmp_path / "three", *settings)
    run(tmp_path / "one", *settings, callbacks=[NanAudio(1)])
    torch.testing.assert_close(learnt(last(tmp_path / "three")), learnt(last(tmp_path / "one")), rtol=1e-7, atol=1e-9)
    for name in ("valid/wer", "valid/cer", "valid/loss"):
        assert curves(tmp_path / "three")[name] == pytest.approx(curves(tmp_path / "one")[name])


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_dies_ends_the_job(micro, tmp_path, rank):
    with launched("-m", "tests.training.faults", *micro, *ddp(2, tmp_path), FAULTS=f"Kill:2:{rank}") as job:
        finish(job, None if rank else -signal.SIGKILL)
    assert last(tmp_path).training.progress["step"] == 0


@pytest.mark.slow
def test_an_error_on_one_rank_is_shown_and_ends_the_job(micro, tmp_path):
    with launched("-m", "tests.training.faults", *micro, *ddp(2, tmp_path), FAULTS="Crash:2:0") as job:
        assert "Error: a planted mistake" in finish(job, None)[1]


@pytest.mark.slow
def test_torchrun(micro, tmp_path):
    settings = [*micro, "precision=64-true", "trainer.max_epochs=1"]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    test_set = next(override for override in micro if "data.valid" in override).replace("valid=", "test=")
    with launched(
        *launcher, "-m", "asr_app.train", *settings, test_set, "trainer=ddp", f"run_dir={tmp_path}/two"
    ) as job:
        assert finish(job)[0].count("%WER") == 1
    run(tmp_path / "one", *settings, "trainer.accumulate_grad_batches=2")
    assert_same_run(tmp_path / "two", tmp_path / "one")


@pytest.mark.slow
def test_two_slurm_nodes_share_the_first_ranks_folder(micro, tmp_path):
    """The variables that srun sets, without SLURM itself: for a job named bash, and with no --ntasks-per-node."""
    settings = [*micro, "precision=64-true", "trainer.max_epochs=1"]
    slurm = {"SLURM_NTASKS": "2", "SLURM_NNODES": "2", "SLURM_STEP_ID": "0", "SLURM_LOCALID": "0"}
    slurm |= {
        "SLURM_JOB_ID": "1",
        "SLURM_JOB_NAME": "bash",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
    }
    with ExitStack() as stack:
        commands = {
            node: ["-m", "asr_app.train", *settings, "trainer=ddp", f"run_dir={tmp_path}/{node}"] for node in "01"
        }
        for job in [
            stack.enter_context(launched(*command, **slurm, SLURM_PROCID=node, SLURM_NODEID=node))
            for node, command in commands.items()
        ]:
            finish(job)
    assert not (tmp_path / "1").exists()
    run(tmp_path / "one", *settings, "trainer.accumulate_grad_batches=2")
    assert_same_run(tmp_path / "0", tmp_path / "one")
