"""The `decoding` section of the commands that use a checkpoint, where null keeps what it stores."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DecodingChanges:
    kind: str | None
    max_symbols_per_frame: int | None
    blank_penalty: float | None
    beam_size: int | None
    ctc_weight: float | None
    hotwords: list[str] | None
    hotword_bonus: float | None
