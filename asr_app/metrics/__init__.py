"""Error rates from a native edit distance. Importing this loads torch and nothing heavier."""

from typing import TYPE_CHECKING, Any

from asr_app.metrics.distance import edit_distance
from asr_app.metrics.text import ErrorCounts, word_errors

if TYPE_CHECKING:
    from asr_app.metrics.rates import CharErrorRate, WordErrorRate

__all__ = ["CharErrorRate", "ErrorCounts", "WordErrorRate", "edit_distance", "word_errors"]


def __getattr__(name: str) -> Any:
    if name in ("CharErrorRate", "WordErrorRate"):  # These import torchmetrics.
        from asr_app.metrics import rates

        return getattr(rates, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
