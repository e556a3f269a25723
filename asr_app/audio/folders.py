"""Finds the recordings in a tree of folders."""

import os
from pathlib import Path

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".sph", ".mp3", ".ogg", ".opus", ".oga", ".aif", ".aiff", ".au", ".caf", ".w64"),
    *(".m4a", ".m4b", ".aac", ".wma", ".amr", ".gsm", ".mka", ".weba", ".wv", ".ape", ".shn", ".ac3", ".mp2"),
    *(".mp4", ".m4v", ".mov", ".3gp", ".webm", ".mkv", ".avi", ".wmv", ".flv", ".ogv", ".mpg", ".mpeg"),
    ".raw",  # It cannot be decoded. It is listed so that it is reported, and not passed over.
)


def audio_files(root: Path) -> list[Path]:
    """In a fixed order, without hidden ones. Links are followed once."""

    def fail(error: OSError) -> None:
        raise error

    files, seen = [], set()
    for folder, folders, names in os.walk(root, onerror=fail, followlinks=True):
        real = os.path.realpath(folder)
        folders[:] = [] if real in seen else sorted(name for name in folders if not name.startswith("."))
        if real not in seen:
            files += [Path(folder, name) for name in names if name[0] != "." and name.lower().endswith(AUDIO_SUFFIXES)]
        seen.add(real)
    return sorted(files)
