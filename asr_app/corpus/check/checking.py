"""The pass that finds bad rows before training or scoring."""

import math
import os
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from asr_app.audio.files import AudioFile
from asr_app.corpus.check.cache import Cache
from asr_app.corpus.check.measuring import Fault, Stored, measure_files
from asr_app.corpus.check.problems import Problem, ProblemKind
from asr_app.corpus.limits import MAX_RECORDING_SECONDS, MAX_UTTERANCE_SECONDS
from asr_app.corpus.utterances import Corpus, Utterance
from asr_app.progress import ShowProgress

_OVERSHOOT = 0.5  # Seconds by which a segment may pass its file's end, as in Kaldi. It is cut there.
_CHARACTERS_A_SECOND, _SPARE_CHARACTERS = 50, 20  # Read English has about 15 a second.
_ROW = np.dtype(
    [("file", "i8"), ("start", "f8"), ("span", "f8"), ("channel", "i8"), ("characters", "i8"), ("name", "i8")]
)


@dataclass(frozen=True)
class Checked:
    """The usable rows of one set, with their decoded durations."""

    split: str
    corpus: Corpus
    problems: list[Problem]
    left_out: int
    # Any version gives it the same rows: its files are lossless and regular, and no text was mended.
    plain: bool = True


def check_corpus(
    listed: Corpus, unread: list[Problem], split: str, cache: Cache, show: ShowProgress, longest: int, is_new: bool
) -> Checked:
    """`listed` and `unread` come from `read_corpus`. A row gets only the first of its problems.

    `longest` is the most seconds of an utterance. `is_new` is false for a run of format 1 or 2.
    """
    paths, rows = _tabulate(listed)
    limits = np.full(len(paths), MAX_UTTERANCE_SECONDS)
    limits[rows["file"][(rows["start"] > 0) | np.isfinite(rows["span"])]] = MAX_RECORDING_SECONDS
    entries, faults = measure_files(paths, limits.tolist(), cache, show)
    del paths
    files = entries[rows["file"]]
    durations = np.minimum(rows["span"], files["seconds"] - rows["start"])
    found: dict[int, Problem] = {}
    for index, kind, detail in _find_problems(listed, rows, files, durations, faults, longest, is_new):
        if index not in found or (kind.leaves_out(split) and not found[index].kind.leaves_out(split)):
            found[index] = Problem(kind, listed[index].origin, detail)
    usable = np.ones(len(listed), dtype=bool)
    usable[[index for index, problem in found.items() if problem.kind.leaves_out(split)]] = False
    kept = np.flatnonzero(usable)
    digests = files["digest"] + (rows["channel"] + 1).astype(np.uint64) * (files["channels"] > 1)
    times = np.round(1000 * np.stack([rows["start"], rows["start"] + durations], 1)).astype(np.int64)
    sounds = np.column_stack([digests.view(np.int64), times])
    corpus = listed.measured(durations, files["regular"].copy(), sounds).select(kept)
    problems = [*unread, *(found[index] for index in sorted(found))]
    left_out = len(unread) + len(listed) - len(kept)
    plain = bool((files["regular"] & files["lossless"])[kept].all()) and not listed.mended
    return Checked(split, corpus, problems, left_out, plain)


def _file(utterance: Utterance) -> AudioFile:
    assert isinstance(utterance.audio, AudioFile)
    return utterance.audio


def _tabulate(corpus: Corpus) -> tuple[list[Stored], np.ndarray]:
    """The distinct files, and a `_ROW` for each utterance."""
    places: dict[Stored, int] = {}

    def row(utterance: Utterance) -> tuple[float, ...]:
        audio = _file(utterance)
        stored = str(audio.path) if audio.member is None else (str(audio.path), audio.member)
        place = places.setdefault(stored, len(places))
        channel = -1 if audio.channel is None else audio.channel
        return place, audio.offset, audio.duration or math.inf, channel, len(utterance.text), hash(utterance.id)

    rows = np.fromiter(map(row, corpus), _ROW, len(corpus))
    return list(places), rows


def _find_problems(
    corpus: Corpus,
    rows: np.ndarray,
    files: np.ndarray,
    durations: np.ndarray,
    faults: dict[int, Fault],
    longest: int,
    is_new: bool,
) -> Iterator[tuple[int, ProblemKind, str]]:
    def where(mask: np.ndarray) -> Iterator[tuple[int, str]]:
        return ((index, _file(corpus[index]).name) for index in array("q", np.flatnonzero(mask)))

    starts, ends, seconds = rows["start"], rows["start"] + rows["span"], files["seconds"]
    for index, _ in where(np.isin(rows["file"], list(faults))):
        fault = faults[rows["file"][index]]
        if fault.start < ends[index] and starts[index] < fault.end:
            yield index, fault.kind, fault.detail
    for index, path in where(rows["channel"] >= files["channels"]):
        yield index, ProblemKind.OUTSIDE, f"{path} has no channel {rows['channel'][index] + 1}"
    # A segment needs a millisecond, or its start could round to the file's end.
    too_late = (starts > 0) & (starts + 0.001 > seconds)
    for index, path in where(too_late | (np.isfinite(ends) & (ends > seconds + _OVERSHOOT))):
        extent = f"from {starts[index]:g} s" + (f" to {ends[index]:g} s" if np.isfinite(ends[index]) else "")
        yield index, ProblemKind.OUTSIDE, f"the segment runs {extent}, but {path} lasts {seconds[index]:.2f} s"
    for index, path in where(durations > longest):
        detail = f"{durations[index]:.0f} s of {path} is over the limit of {longest} s; give it as shorter segments"
        yield index, ProblemKind.OVER_LIMIT, detail
    yield from _duplicates(corpus, rows["name"], is_new)
    for index, path in where(rows["characters"] > _SPARE_CHARACTERS + _CHARACTERS_A_SECOND * durations):
        detail = f"{rows['characters'][index]} characters for {durations[index]:.2f} s of {path}"
        yield index, ProblemKind.TOO_MUCH_TEXT, detail
    for index, path in where(rows["characters"] == 0):
        yield index, ProblemKind.EMPTY_TRANSCRIPT, f"{path} is taken to hold no speech"
    for index, path in where(np.abs(corpus.durations - durations) > _OVERSHOOT):
        detail = f"{path} lasts {durations[index]:.2f} s, not {corpus.durations[index]:g} s"
        yield index, ProblemKind.WRONG_DURATION, detail


def _duplicates(corpus: Corpus, hashes: np.ndarray, is_new: bool) -> Iterator[tuple[int, ProblemKind, str]]:
    """An id may be a sentence's, which several speakers read, so it repeats only with the same audio.

    Runs of formats 1 and 2 keep their rule, by which any id that one file repeats is left out.
    """
    values, counts = np.unique(hashes, return_counts=True)
    first_use: dict[tuple[object, ...], int] = {}
    for index in array("q", np.flatnonzero(np.isin(hashes, values[counts > 1]))):
        utterance = corpus[index]
        audio = _file(utterance)
        keys: list[tuple[object, ...]] = [
            (utterance.id, os.path.normpath(audio.path), audio.member, audio.offset, audio.channel)
        ]
        if not is_new:
            keys.append((utterance.id, re.sub(r", (line|row) \d+$", "", utterance.origin)))
        first = min([first_use.setdefault(key, index) for key in keys])
        if first < index:
            yield index, ProblemKind.DUPLICATE, f"{utterance.id} is already in {corpus[first].origin}"
