"""Finds the recordings in a tree of folders."""

import os
from collections.abc import Iterator
from pathlib import Path

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".sph", ".mp3", ".ogg", ".opus", ".oga", ".aif", ".aiff", ".au", ".caf", ".w64"),
    *(".m4a", ".m4b", ".aac", ".wma", ".amr", ".gsm", ".mka", ".weba", ".wv", ".ape", ".shn", ".ac3", ".mp2"),
    *(".mp4", ".m4v", ".mov", ".3gp", ".webm", ".mkv", ".avi", ".wmv", ".flv", ".ogv", ".mpg", ".mpeg"),
    ".raw",  # It cannot be decoded. It is listed so that it is reported, and not passed over.
)


def audio_files(root: Path) -> Iterator[Path]:
    """In order of name, without hidden ones. Links are followed once. Only the names on the way down are held.

    A folder that may not be listed stands for itself, so that it is reported as a bad file is, and stops nothing else.
    """
    seen: set[Path] = set()

    def below(folder: Path) -> Iterator[Path]:
        if (real := folder.resolve()) in seen:
            return
        seen.add(real)
        try:
            with os.scandir(folder) as entries:
                names = sorted((entry.name, _is_folder(entry)) for entry in entries if entry.name[0] != ".")
        except PermissionError:
            if folder == root:
                raise
            yield folder
            return
        for name, is_folder in names:
            if is_folder:
                yield from below(folder / name)
            elif name.lower().endswith(AUDIO_SUFFIXES):
                yield folder / name

    return below(root)


def is_found_in(root: Path, path: Path) -> bool:
    """Whether `audio_files` gives this file, or those of this folder."""
    if root not in path.parents or any(part[0] == "." for part in path.relative_to(root).parts):
        return False
    return path.is_dir() or path.name.lower().endswith(AUDIO_SUFFIXES)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112 (a looped link must not raise)
