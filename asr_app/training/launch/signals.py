"""Ctrl-C, SIGTERM and SIGUSR1 end a run at any stage. While it trains, they first let it save."""

import signal
import threading
from typing import Any, Self

_NUMBERS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class Signals:
    """The status is 128 plus the signal. Without a handler, a container's first process would ignore SIGTERM."""

    def __init__(self) -> None:
        self.number = 0
        self._deferred = False
        self._numbers = _NUMBERS if threading.current_thread() is threading.main_thread() else ()

    def __enter__(self) -> Self:
        self._before = {number: signal.signal(number, self._handle) for number in self._numbers}
        return self

    def __exit__(self, *_: Any) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def defer(self) -> None:
        """Only notes signals from now on. It replaces Lightning's handler, which lets ranks stop at different steps."""
        self._deferred = True
        for number in self._numbers:
            signal.signal(number, self._handle)

    def obey(self) -> None:
        """Ends `defer`, and acts on a signal that came too late for the training loop."""
        self._deferred = False
        if self.number:
            raise SystemExit(128 + self.number)

    def _handle(self, number: int, _frame: Any) -> None:
        self.number = number
        if not self._deferred:
            raise SystemExit(128 + number)
