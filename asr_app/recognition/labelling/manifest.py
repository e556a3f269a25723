"""From the journal to the manifest, and to the list of what was left out of it."""

import hashlib
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from asr_app.outputs import json_line
from asr_app.recognition.labelling.cutting import fault_of
from asr_app.recognition.labelling.journal import Entry
from asr_app.recognition.output.segments import Segment, manifest_row

LEFT_OUT = "left_out.log"
KEPT = "kept"


@dataclass
class Tally:
    files: int = 0
    unreadable: int = 0
    segments: Counter[str] = field(default_factory=Counter)  # By their fault, or `KEPT`.
    kept_seconds: float = 0.0


@dataclass(frozen=True)
class Manifest:
    path: Path
    min_score: float
    is_styled: bool

    @property
    def folder(self) -> Path:
        """Of the work on it."""
        return self.path.with_name(f"{self.path.name}.work")

    def is_ours(self, path: Path) -> bool:
        """Whether it is as this job once wrote it, and not corrected since."""
        return self._receipt(path).exists()

    def write(self, recordings: Iterable[tuple[Path, list[Entry]]]) -> Tally:
        """Either file appears whole, or not at all."""
        tally = Tally()
        with self._replacing(self.path) as kept, self._replacing(self.folder / LEFT_OUT) as left_out:
            for audio, entries in recordings:
                tally.files += 1
                if error := entries[-1].error:
                    tally.unreadable += 1
                    left_out.write(json_line({"audio_filepath": str(audio), "fault": "unreadable", "error": error}))
                    continue
                for channel, segment in _once_each(entries):
                    fault = fault_of(segment, self.min_score)
                    tally.segments[fault or KEPT] += 1
                    tally.kept_seconds += 0 if fault else segment.end - segment.start
                    more = self._more(channel, entries[-1].channels, fault)
                    (left_out if fault else kept).write(manifest_row(audio, segment, **more))
        return tally

    def _more(self, channel: int, channels: int, fault: str | None) -> dict[str, Any]:
        more: dict[str, Any] = {"styled": True} if self.is_styled else {}
        if channels == 2:  # Neither way leaves it open whether they count from 0 or 1.
            more["channel"] = "AB"[channel]
        elif channels > 2:
            more["channel_selector"] = channel
        return more | {"fault": fault} if fault else more

    @contextmanager
    def _replacing(self, path: Path) -> Iterator[TextIO]:
        with tempfile.TemporaryDirectory(".partial", dir=self.folder) as scratch:
            partial = Path(scratch, "rows")
            with partial.open("w", encoding="utf-8") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if path == self.path:
                self._receipt(partial).touch()
            partial.replace(path)

    def _receipt(self, path: Path) -> Path:
        with path.open("rb") as file:
            return self.folder / f"wrote-{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"


def is_model_labelled(path: Path) -> bool:
    """Whether a job wrote this manifest, and nobody has corrected it since."""
    manifest = Manifest(path, 0, False)
    return path.is_file() and manifest.folder.is_dir() and manifest.is_ours(path)


def _once_each(entries: list[Entry]) -> Iterator[tuple[int, Segment]]:
    """Two jobs with different ranks may have run at once. A silent recording counts as one empty segment."""
    reached = (0, 0.0)
    for channel, segment in sorted(each for entry in entries for each in entry.segments) or [(0, Segment(0, 0, "", 0))]:
        if (channel, segment.start + 0.001) >= reached:
            reached = channel, segment.end
            yield channel, segment
