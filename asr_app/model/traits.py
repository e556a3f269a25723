"""What the rest of the program needs to know of a trained model, so that it never asks which family that is of."""

from dataclasses import dataclass, field
from typing import Any

from asr_app.audio.levels import Levels
from asr_app.model.calibration import Calibration


@dataclass(frozen=True)
class ModelTraits:
    """Checkpoints store them, so a new field needs a default that gives the old behaviour.

    Attributes:
        is_styled: Whether it writes capitals and punctuation of its own, which scores and hotwords then ignore.
        is_greedy: Whether `decoding=auto` searches greedily, as it must for a file to give the text of its stream.
        ctc_leads: Whether its CTC head came trained with the encoder, and so knows more than its transducer.
        levels: Those of its training speech, which other audio is made like. None if it has heard every kind.
        longest_seconds: Of the utterances that it is used to. A long recording is cut into pieces like them.
        calibration: Of its words' confidences.
    """

    is_styled: bool = False
    is_greedy: bool = False
    ctc_leads: bool = False
    levels: Levels | None = field(default_factory=Levels)
    longest_seconds: float | None = None
    calibration: Calibration = field(default_factory=Calibration)

    @property
    def writes_sentences(self) -> bool:
        """As a large model does, from thousands of pieces. A student has only its style."""
        return self.is_styled and self.levels is None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "ModelTraits":
        fields = dict(stored)
        if fields["levels"] is not None:
            fields["levels"] = Levels(**fields["levels"])
        fields["calibration"] = Calibration(**fields.get("calibration", {}))
        return cls(**fields)
