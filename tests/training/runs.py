"""Running `train` in this process and in others, and looking at what it left."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from asr_app.checkpoint.file import LAST, read_checkpoint
from asr_app.progress import quietly
from asr_app.training.run import train
from tests.factories import recipe

ROOT = Path(__file__).parents[2]


def run(folder, *overrides, callbacks=(), concludes=False):
    """Returns the run's last checkpoint. The final choice and scores, which do not change that, take half its time."""
    named = {f"c{n}": callback for n, callback in enumerate(callbacks)}
    with nullcontext() if concludes else mock.patch("asr_app.training.run.conclude", return_value=(0.0, None)):
        train(replace(recipe(*overrides), run_dir=str(folder)), quietly, named)
    return last(folder)


def last(folder):
    return read_checkpoint(folder / LAST)


def learnt(checkpoint):
    return checkpoint.weights, checkpoint.averaged_weights, checkpoint.training.optimizer


def assert_identical(found, expected):
    torch.testing.assert_close(learnt(found), learnt(expected), rtol=0, atol=0)


def curves(folder):
    events = EventAccumulator(str(folder / "tensorboard")).Reload()
    return {tag: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def launched(*arguments, **environment):
    """Python in a process group of its own, which is gone when the block ends."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} | environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, *arguments], env=environment, cwd=ROOT, start_new_session=True, **pipes
    ) as job:
        try:
            yield job
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, 9)


def finish(job, status=0):
    """Waits until every process of the job has closed its output, and returns that."""
    out, errors = job.communicate(timeout=300)
    assert job.returncode == status if status is not None else job.returncode != 0, errors
    return out, errors


def wait_for(path, job):
    deadline = time.monotonic() + 300
    while not path.exists():
        assert job.poll() is None, job.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.02)
