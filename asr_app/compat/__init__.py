"""The interfaces of the packages warp_rnnt and torch_edit_distance, on this project's kernels."""

from asr_app.compat import torch_edit_distance, warp_rnnt

__all__ = ["torch_edit_distance", "warp_rnnt"]
