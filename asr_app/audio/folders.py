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
    """In order of name, without hidden ones. Links are followed once. Only the names on the way down are held."""
    seen: set[Path] = set()

    def below(folder: Path) -> Iterator[Path]:
        if (real := folder.resolve()) in seen:
            return
        seen.add(real)
        with os.scandir(folder) as entries:
            names = sorted((entry.name, _is_folder(entry)) for entry in entries if entry.name[0] != ".")
        for name, is_folder in names:
            if is_folder:
                yield from below(folder / name)
            elif name.lower().endswith(AUDIO_SUFFIXES):
                yield folder / name

    return below(root)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112 (a looped link must not raise)
