"""Finds the files that a manifest names."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from asr_app.audio.folders import AUDIO_SUFFIXES
from asr_app.corpus.check.problems import ProblemKind, RowError
from asr_app.errors import UserError

log = logging.getLogger(__name__)

_PLACEHOLDER = re.compile(r"(\$\{?|\{)data_(root|folder)\}?/*")  # SpeechBrain's.
_AUDIO_FOLDERS = ("clips", "audios")  # Common Voice's.
_SAMPLE_ROWS, _LEVELS_UP = 50, 4


class AudioPaths:
    """Those that start at one folder. A plain path costs no system call."""

    def __init__(self, folder: Path) -> None:
        self.folder = f"{folder.absolute()}/"

    def __call__(self, written: str) -> str:
        if not written or "\0" in written:
            raise RowError("the row names no audio file", ProblemKind.NO_AUDIO)
        if "://" in written:
            raise RowError(f"{written[:200]} is a URL, and nothing is downloaded; give a file", ProblemKind.REFUSED)
        if written.isascii() and "\\" not in written:
            return self._absolute(written)
        forward = written.replace("\\", "/")
        names = [written, forward, *(unicodedata.normalize(form, forward) for form in ("NFC", "NFD"))]
        return next(filter(os.path.exists, map(self._absolute, dict.fromkeys(names))), self._absolute(forward))

    def _absolute(self, name: str) -> str:
        if name[0] in "${" and (placeholder := _PLACEHOLDER.match(name)):
            return self.folder + name[placeholder.end() :]
        if name.startswith("~/"):
            return f"{Path.home()}{name[1:]}"
        return name if name[0] == "/" else self.folder + name


def find_base(manifest: Path, audio_root: Path | None, written: Iterable[str]) -> Path:
    """Where a manifest's relative paths start: beside it, in a folder above it, or in the working folder.

    One folder serves all its rows, so a lost file is never replaced by a namesake from another.
    """
    home = (audio_root or manifest.parent).absolute()
    near = [home, *(home / name for name in _AUDIO_FOLDERS if (home / name).is_dir())]
    far = [] if audio_root else [*Path(os.path.normpath(home)).parents[:_LEVELS_UP], Path.cwd()]
    sample = [name for name in islice(written, _SAMPLE_ROWS) if not name.startswith(("/", "~/"))]
    matches: dict[frozenset[str], Path] = {}  # By the files themselves, which two folders may share through links.
    for base in (*near, *far) if sample else ():
        if files := _existing(AudioPaths(base), sample):
            matches.setdefault(files, base)
    if not matches:
        return near[-1]
    most = max(map(len, matches))
    best, *others = (base for files, base in matches.items() if len(files) == most)
    if others:
        both = f"The audio paths in {manifest} match files in both {best} and {others[0]}"
        if best not in near:
            raise UserError(f"{both}; choose one as data.audio_root")
        log.warning("%s. The first is taken; data.audio_root chooses.", both)
    elif best not in near:
        log.info("The audio paths in %s start at %s.", manifest, best)
    return best


def _existing(paths: AudioPaths, sample: list[str]) -> frozenset[str]:
    files = set()
    for name in sample:
        with suppress(RowError, ValueError):
            if os.path.isfile(path := paths(name)):  # noqa: PTH113 (never raises)
                files.add(os.path.realpath(path))
    return frozenset(files)


def find_audio(stem: str) -> str:
    """The recording that a list names without its suffix."""
    suffixes = ("", *AUDIO_SUFFIXES, *map(str.upper, AUDIO_SUFFIXES))
    names = dict.fromkeys([stem, *(unicodedata.normalize(form, stem) for form in ("NFC", "NFD"))])
    path = next(filter(os.path.isfile, (name + suffix for name in names for suffix in suffixes)), None)
    if path is None:
        raise RowError(f"there is no {stem}.wav, nor that name in another format", ProblemKind.NO_AUDIO)
    return path
