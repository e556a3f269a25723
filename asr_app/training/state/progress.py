"""How far a run has come. It is stored in checkpoints, and means the same for any number of ranks."""

from dataclasses import dataclass


@dataclass
class Progress:
    epoch: int = 0
    position: int = 0  # Batches of this epoch's plan that are done.
    step: int = 0  # Steps tried, skipped ones included.
    updates: int = 0  # Steps that changed the weights. The schedule and the average follow these.
    skips: int = 0
    validated_step: int = 0
    best_wer: float | None = None
    best_loss: float | None = None  # Of that same validation. It breaks ties.
    best_utterances: int | None = None  # That it scored. Another part of the set cannot be compared with it.
    validation_due: bool = False  # One that the interval asks for has yet to end.
    stopped_by: str | None = None  # The digest of the callbacks, if one of them has ended the run.

    @property
    def epochs_begun(self) -> int:
        return self.epoch + (self.position > 0)
