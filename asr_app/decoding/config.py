"""Options of the search. Checkpoints store them, so a new field needs a default that gives the old behaviour."""

from dataclasses import dataclass

from asr_app.errors import require_choice, require_positive


@dataclass(frozen=True)
class DecodingConfig:
    kind: str
    max_symbols_per_frame: int

    def __post_init__(self) -> None:
        require_choice("decoding.kind", self.kind, ("greedy",))
        require_positive("decoding", self, "max_symbols_per_frame")
