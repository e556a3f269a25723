"""Times `transcribe format=manifest` beside plain `transcribe`, and measures its memory with ten times as many files.

Each run is the whole command, in a process of its own.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from asr_app.audio.folders import audio_files


def measured(*arguments: str) -> tuple[float, float]:
    """Seconds, and peak MiB."""
    began, command = time.perf_counter(), [sys.executable, "-m", "asr_app.transcribe", *arguments]
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as job:
        _, status, usage = os.wait4(job.pid, 0)
        if status:
            log.seek(0)
            raise SystemExit(log.read()[-2000:])
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def linked(files: list[Path], folder: Path, copies: int) -> Path:
    folder.mkdir()
    for number, file in enumerate(files * copies):
        (folder / f"{number:08}{file.suffix}").symlink_to(file.absolute())
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--files", type=int, help="how many of them to take")
    parser.add_argument("--precision", default="32-true")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    files = list(audio_files(options.folder))[: options.files]
    model = f"checkpoint={options.checkpoint}", f"precision={options.precision}"
    with tempfile.TemporaryDirectory() as scratch:
        few, many = (linked(files, Path(scratch, str(copies)), copies) for copies in (1, 10))

        def labelled(folder: Path, name: object) -> tuple[float, float]:
            return measured(*model, f"audio={folder}", "format=manifest", f"out={scratch}/{name}.jsonl")

        turns = [(measured(*model, f"audio={few}"), labelled(few, turn)) for turn in range(options.runs)]
        rows = [tuple(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*turns, strict=True)]
        rows.append(labelled(many, "many"))
    print("| | Files | Seconds | Time, over `transcribe`'s | Peak MiB |\n|---|--:|--:|--:|--:|")
    for name, copies, (seconds, peak) in zip(("`transcribe`", "Labelling", "Labelling"), (1, 1, 10), rows, strict=True):
        print(f"| {name} | {copies * len(files)} | {seconds:.1f} | {seconds / rows[0][0]:.2f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
