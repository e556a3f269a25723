"""How long work reports its progress."""

import logging
import time
from collections.abc import Callable

log = logging.getLogger(__name__)

ShowProgress = Callable[[str, int, int], None]  # A description, items done, and items in all.

_SECONDS_BETWEEN_LINES = 15


def quietly(description: str, done: int, total: int) -> None:
    """Shows no progress."""


class LoggedProgress:
    """Shows it as a line in the log now and then, where there is no terminal for a bar."""

    def __init__(self) -> None:
        self._logged_at = time.monotonic()

    def __call__(self, description: str, done: int, total: int) -> None:
        if done < total and time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LINES:
            self._logged_at = time.monotonic()
            log.info("%s: %d%%.", description, 100 * done // total)
