"""Logs, progress and errors, all on standard error. Standard output is for results."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from asr_app.errors import UserError, dead_worker
from asr_app.outputs import plain_lines
from asr_app.progress import LoggedProgress, ShowProgress

_DEAD_WORKER = re.compile(r"DataLoader worker \(pid.*?\) (?:is )?(killed by signal: [\w ]+|exited unexpectedly)")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + plain_lines(record.getMessage()), file=sys.stderr)  # A live progress bar replaces sys.stderr.


@contextmanager
def console() -> Iterator[ShowProgress]:
    """Shows the log, and progress: as a bar on a terminal, and otherwise in the log."""
    from rich.console import Console  # Here, so that --help and a mistyped key need not wait for it.
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    logger = logging.getLogger("asr_app")
    handler = _Handler()
    logger.setLevel(logging.INFO if is_first_process() else logging.WARNING)
    logger.addHandler(handler)
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, auto_refresh=False)
    task = bar.add_task("")
    drawn_at = 0.0

    def show(description: str, done: int, total: int) -> None:
        nonlocal drawn_at
        if done < bar.tasks[0].completed:
            bar.reset(task)
        bar.update(task, description=description, completed=done, total=total, visible=done < total)
        bar.start()
        # Drawn from here, not by a thread, which forked workers could inherit.
        if done >= total or bar.get_time() - drawn_at > 0.1:
            drawn_at = bar.get_time()
            bar.refresh()

    try:
        yield show if bar.console.is_terminal else LoggedProgress()
    finally:
        bar.live.stop()
        logger.removeHandler(handler)


@contextmanager
def exiting_on_mistakes() -> Iterator[None]:
    """Ends the program on a user's mistake, with no traceback."""
    try:
        yield
    except (UserError, OSError) as error:
        print(f"Error: {plain_lines(error)}", file=sys.stderr)
        raise SystemExit(1) from None
    except RuntimeError as error:  # torch raises it from a signal's handler, so from any line at all.
        if not (death := _DEAD_WORKER.match(str(error))):
            raise
        print(f"Error: {dead_worker(death[1])}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def is_first_process() -> bool:
    """By the launcher's variables, which are there before the ranks have met."""
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))
