"""What can be wrong with a row."""

from dataclasses import dataclass
from enum import StrEnum

from asr_app.outputs import one_line


class ProblemKind(StrEnum):
    # The row cannot be used.
    MALFORMED = "malformed row"
    NO_TRANSCRIPT = "missing transcript"
    NO_AUDIO = "missing audio"
    REFUSED = "refused audio source"
    UNDECODABLE = "undecodable audio"
    TRUNCATED = "truncated audio"
    NOT_FINITE = "NaN or infinite samples"
    OUTSIDE = "segment outside its file"
    OVER_LIMIT = "over a limit"
    # The row is left out, though nothing is wrong with it.
    SKIPPED = "marked by _skipme"
    SHARED_AUDIO = "audio shared with the training set"
    # Training leaves the row out. A test set keeps it, as it can be scored.
    DUPLICATE = "duplicate id"
    TOO_MUCH_TEXT = "transcript too long for its audio"
    # The row is kept.
    WRONG_DURATION = "wrong duration"
    EMPTY_TRANSCRIPT = "empty transcript"
    ALL_SHARED = "a set that is all training audio"

    def leaves_out(self, split: str) -> bool:
        if self in (ProblemKind.DUPLICATE, ProblemKind.TOO_MUCH_TEXT):
            return split != "test"
        return self not in (ProblemKind.WRONG_DURATION, ProblemKind.EMPTY_TRANSCRIPT, ProblemKind.ALL_SHARED)

    def is_fault(self, split: str) -> bool:
        """Whether it counts towards the share of bad rows that stops a command."""
        return self.leaves_out(split) and self not in (ProblemKind.SKIPPED, ProblemKind.SHARED_AUDIO)


@dataclass(frozen=True, slots=True)
class Problem:
    kind: ProblemKind
    origin: str  # File and row.
    detail: str

    def __str__(self) -> str:
        return one_line(f"{self.origin}: {self.detail}")


class RowError(Exception):
    """Raised while reading one row, which becomes a `Problem`. The other rows are still read."""

    def __init__(self, detail: str, kind: ProblemKind = ProblemKind.MALFORMED) -> None:
        super().__init__(detail)
        self.kind = kind

    def at(self, origin: str) -> Problem:
        return Problem(self.kind, origin, str(self))
