"""Which device does the work, and the known-answer check that it passes before its first use."""

import functools
import math
import warnings

import torch

from asr_app.native import cuda
from asr_app.native.edit_distance import Sequences, count_edits
from asr_app.native.rnnt import Arcs, Classes, solve, write_gradient


def kernel_device(device: torch.device) -> torch.device:
    """Where work on tensors of `device` is done: there if it has kernels, and otherwise on the CPU, with a warning."""
    if device.type in ("cpu", "cuda", "meta"):
        return device
    _warn_of_detour(device.type)
    return torch.device("cpu")


def within_reach(device: torch.device, *indices: torch.Tensor) -> list[torch.Tensor]:
    """Moves lengths and labels to `device`, except those on the CPU, where they can be checked."""
    return [tensor if tensor.is_cpu else tensor.to(device) for tensor in indices]


@functools.cache
def _warn_of_detour(device_type: str) -> None:
    warnings.warn(
        f"asr_app has no kernels for '{device_type}' tensors, so it copies them to the CPU and back. "
        "The results are the same, but slower.",
        stacklevel=4,
    )


@functools.cache
def verify(device: torch.device) -> None:
    """Raises RuntimeError unless the kernels give known answers on `device`. A device that passes is remembered."""
    if device.type == "cuda":
        reason = cuda.obstacle(cuda.build(), cuda.driver_version(), torch.cuda.get_device_capability(device))
        if reason:
            raise RuntimeError(reason)
    advice = "`python -m asr_app.doctor` shows the build and the driver"
    try:
        answers = _loss_answers(device) | _edit_distance_answers(device)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise RuntimeError(f"asr_app's kernels cannot run on {device} ({error}); {advice}") from error
    for name, (found, known) in answers.items():
        if not math.isclose(found, known, rel_tol=1e-5):
            raise RuntimeError(f"asr_app's kernels give {found} for the {name} on {device}, not {known}; {advice}")


def _loss_answers(device: torch.device) -> dict[str, tuple[float, float]]:
    """With constant logits all C(T+U-1, U) paths are as likely, and each takes T blanks in its T+U steps."""
    frames, labels, classes = 5, 3, 37
    logits = torch.zeros((1, frames, labels + 1, classes), dtype=torch.float32, device=device)
    indices = [torch.tensor(values, device="cpu") for values in ([[1, 2, 3]], [frames], [labels])]
    costs, index, scores = solve(logits, indices, Classes(classes, 0), True, Arcs([]))
    write_gradient(logits, logits, index, scores, torch.ones_like(costs), Classes(classes, 0))
    steps = frames + labels
    return {
        "cost": (float(costs), steps * math.log(classes) - math.log(math.comb(steps - 1, labels))),
        "blank's gradient": (float(logits[..., 0].sum()), steps / classes - frames),
    }


def _edit_distance_answers(device: torch.device) -> dict[str, tuple[float, float]]:
    def spell(word: bytes) -> Sequences:
        tokens, start, length = (torch.tensor(values, device="cpu") for values in (list(word), [0], [len(word)]))
        return Sequences(tokens, start, length, len(word))

    return {"edit distance": (float(count_edits(spell(b"sitting"), spell(b"kitten"), device).sum()), 3)}
