"""Tells the user what the checking pass found."""

import csv
import io
import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from asr_app.corpus.check.checking import Checked
from asr_app.corpus.check.problems import Problem, ProblemKind
from asr_app.corpus.limits import MAX_UTTERANCE_SECONDS
from asr_app.corpus.utterances import Corpus
from asr_app.errors import UserError
from asr_app.outputs import has_mark, require_free, spreadsheet_cell, write_whole

log = logging.getLogger(__name__)

_NAMES = {"train": "training", "valid": "validation", "test": "test"}
_EDGES = (0, 1, 2, 4, 8, 12, 16, 20, 30, 60, MAX_UTTERANCE_SECONDS)
_HEADER = ("set", "action", "problem", "row", "detail")
_BAR = 40
_EXAMPLES = 3


def describe(split: str, corpus: Corpus) -> None:
    """Logs the set's size, and a histogram of its durations."""
    if len(corpus) == 0:
        return
    seconds = corpus.durations.sum()
    lines = [f"The {_NAMES[split]} set has {len(corpus):,} utterances, {seconds / 3600:.2f} hours ({seconds:,.0f} s):"]
    counts = np.histogram(corpus.durations, _EDGES)[0]
    used = np.flatnonzero(counts)
    for place in range(used[0], used[-1] + 1):
        bar = "#" * int(np.ceil(_BAR * counts[place] / counts.max()))
        lines.append(f"  {_EDGES[place]:>2} to {_EDGES[place + 1]:>3} s {counts[place]:>9,} {bar}".rstrip())
    log.info("%s", "\n".join(lines))


def warn(checked: Checked, report: Path | None) -> None:
    """Logs each kind of problem with its first rows. With no `report` to list them, every bad row is named."""
    by_kind: dict[ProblemKind, list[Problem]] = defaultdict(list)
    for problem in checked.problems:
        by_kind[problem.kind].append(problem)
    for kind, problems in by_kind.items():
        left_out = kind.leaves_out(checked.split)
        shown = problems if kind.is_fault(checked.split) and report is None else problems[:_EXAMPLES]
        rows = f"{len(problems):,} {_NAMES[checked.split]} row{'s' * (len(problems) > 1)}"
        lines = [f"{kind}: {rows}, {'left out' if left_out else 'kept'}", *(f"  {problem}" for problem in shown)]
        if len(shown) < len(problems):
            lines.append(f"  and {len(problems) - len(shown):,} more{'' if report is None else f', in {report}'}")
        log.warning("%s", "\n".join(lines))


def write_report(sets: Sequence[Checked], report: Path) -> None:
    """Lists every problem. With none, there is no file."""
    require_free("run_dir", [report], is_ours=lambda path: has_mark(path, "\t".join(_HEADER)))
    if not any(checked.problems for checked in sets):
        report.unlink(missing_ok=True)
        return
    table = io.StringIO()
    writer = csv.writer(table, delimiter="\t", lineterminator="\n")
    writer.writerow(_HEADER)
    for checked in sets:
        for problem in checked.problems:
            action = "left out" if problem.kind.leaves_out(checked.split) else "kept"
            writer.writerow(
                map(spreadsheet_cell, (checked.split, action, problem.kind, problem.origin, problem.detail))
            )
    write_whole({report: table.getvalue()})


def require_enough(checked: Checked, key: str, max_share: float, report: Path | None) -> None:
    bad = [problem for problem in checked.problems if problem.kind.is_fault(checked.split)]
    rows = len(checked.corpus) + len(bad)
    if rows == 0:
        raise UserError(f"the {_NAMES[checked.split]} set has no utterances")
    if len(checked.corpus) > 0 and len(bad) / rows <= max_share:
        return
    otherwise = f", or raise data.{key} (now {max_share:g}) to go on without them" if len(checked.corpus) else ""
    advice = [f"Mend them{otherwise}."]
    if sum(problem.kind is ProblemKind.NO_AUDIO for problem in bad) > rows / 2:
        advice.append("If relative audio paths start in another folder, name it as data.audio_root.")
    if report is not None:
        advice.append(f"They are listed in {report}.")
    raise UserError(
        f"{len(bad):,} of {rows:,} {_NAMES[checked.split]} rows cannot be used. The first is {bad[0]}\n"
        + " ".join(advice)
    )
