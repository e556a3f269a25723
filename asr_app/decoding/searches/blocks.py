"""How often a search asks whether it has finished."""

import torch

_DEVICE_BLOCK = 16


def steps_per_block(device: torch.device) -> int:
    """Asking makes the host wait for a GPU, so there a search takes a block of steps first, all of one shape.

    A step is a pure function of tensors, and changes nothing for an utterance that has finished.
    """
    return 1 if device.type == "cpu" else _DEVICE_BLOCK
