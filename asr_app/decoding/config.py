"""Options of the search. Checkpoints store them, so a new field needs a default that gives the old behaviour."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from asr_app.errors import UserError, require_choice, require_positive, require_range


@dataclass(frozen=True)
class DecodingConfig:
    kind: str
    max_symbols_per_frame: int
    blank_penalty: float = 0.0
    # The rest are for beam search.
    beam_size: int = 8
    ctc_weight: float | None = None
    hotwords: list[str] = field(default_factory=list)
    hotword_bonus: float = 1.0

    def __post_init__(self) -> None:
        require_choice("decoding.kind", self.kind, ("auto", "greedy", "beam"))
        require_positive("decoding", self, "max_symbols_per_frame", "beam_size", "hotword_bonus")
        require_range("decoding", self, "ctc_weight", below=1)
        if not math.isfinite(self.blank_penalty):
            raise UserError(f"decoding.blank_penalty must be finite, not {self.blank_penalty}")
        if isinstance(self.hotwords, str) or not all(isinstance(hotword, str) for hotword in self.hotwords):
            raise UserError(f"hotwords must be a list of strings, not {self.hotwords!r}")
        if self.kind == "greedy" and (self.hotwords or self.ctc_weight):
            needy = "hotwords need" if self.hotwords else "decoding.ctc_weight needs"
            raise UserError(f"{needy} beam search; use decoding=beam")

    @classmethod
    def changed(cls, stored: Mapping[str, Any], changes: Mapping[str, Any]) -> "DecodingConfig":
        """A checkpoint's settings, with some changed. Asking for greedy search drops those that only a beam has."""
        for key in changes:
            require_choice("a decoding key", key, [field.name for field in fields(cls)])
        dropped = {"hotwords": [], "ctc_weight": None} if changes.get("kind") == "greedy" else {}
        return cls(**{**stored, **dropped, **changes})

    def check(self, heads: Collection[str]) -> None:
        if self.ctc_weight and "ctc" not in heads:
            raise UserError("decoding.ctc_weight needs a CTC head, which loss.ctc_weight=0 leaves out; set it to 0")

    def is_greedy(self, streaming: bool) -> bool:
        """Unless it is asked for more, "auto" searches a streaming model as its stream does."""
        return self.kind == "greedy" or (self.kind == "auto" and streaming and not (self.hotwords or self.ctc_weight))
