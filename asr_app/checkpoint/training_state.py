"""What a checkpoint holds so that its run can resume. Inference ignores it."""

from dataclasses import asdict, dataclass, field
from typing import Any

from torch import Tensor

from asr_app.checkpoint.text_files import ngrams_from
from asr_app.model.traits import ModelTraits
from asr_app.text.ngrams import NGrams


@dataclass(frozen=True)
class DataRecord:
    """The training and validation rows with which a run began."""

    longest: int  # The limit on a training utterance, in seconds.
    held: Tensor | None  # Which training rows were held out for validation, if there was no set of its own.
    lost: dict[str, int]  # By set, how many rows have been left out since.
    weights: list[float] | None  # Of the training sets.
    keeps_copies_apart: bool = False  # Whether the copies of a recording fall on one side of the split.
    rows: dict[str, Tensor] = field(default_factory=dict)  # By set: a text's checksum, and milliseconds.


@dataclass(frozen=True)
class StartingModel:
    """The model that a run adapts. At the run's end, validation keeps it if training did no better."""

    traits: ModelTraits
    decoding: dict[str, Any]
    weights: dict[str, Tensor]  # Those that the run may change. The others are in each of its checkpoints.
    language_model: NGrams | None = None


@dataclass(frozen=True)
class TrainingState:
    """`DataRecord.rows` and `StartingModel.language_model` tell of the text, and so are files of the run folder."""

    progress: dict[str, Any]  # The fields of `Progress`.
    identity: dict[str, Any]  # By key, the settings and the data that resuming must not change.
    batch: dict[str, Any]  # The limits by which the epoch was planned.
    data: DataRecord | None  # None in a run of format 1.
    defaults: dict[str, Any]  # By key, those that were chosen for its model and its amount of speech.
    start: StartingModel | None
    added_pieces: int = 0  # How many this run has put at the end of its start's vocabulary.
    optimizer: dict[str, dict[str, Tensor]] = field(default_factory=dict)  # Moments, by their weight's name.
    scaler: dict[str, Any] = field(default_factory=dict)
    callbacks: dict[str, Any] = field(default_factory=dict)  # The user's callbacks' states, by name.
    metrics: dict[str, float] = field(default_factory=dict)  # The newest `train/` values, which a callback may watch.

    def as_plain(self) -> dict[str, Any]:
        plain = dict(vars(self))
        if self.data is not None:
            plain["data"] = vars(self.data) | {"rows": {}}
        if self.start is not None:
            plain["start"] = vars(self.start) | {"traits": asdict(self.start.traits), "language_model": None}
        return plain

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "TrainingState":
        data, start = plain["data"], plain["start"]
        if data is not None:
            data = DataRecord(**data)
        if start is not None:
            traits, ngrams = ModelTraits.from_dict(start["traits"]), ngrams_from(start["language_model"])
            start = StartingModel(traits, start["decoding"], start["weights"], ngrams)
        return cls(**plain | {"data": data, "start": start})
