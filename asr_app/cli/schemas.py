"""The settings of the commands that use a checkpoint. Reading them imports no torch."""

from dataclasses import dataclass, field, fields, make_dataclass
from typing import TYPE_CHECKING, Any

from asr_app.corpus.config import DataConfig, as_list
from asr_app.decoding.config import DecodingConfig
from asr_app.errors import UserError, require_choice, require_positive
from asr_app.evaluation.config import ReportConfig, WerConfig
from asr_app.hardware.config import PrecisionConfig
from asr_app.text.scoring_rules import SCORINGS

if TYPE_CHECKING:
    DecodingChanges = Any
else:  # The same keys, where None keeps what the checkpoint stores.
    DecodingChanges = make_dataclass(
        "DecodingChanges", [(key.name, key.type | None, None) for key in fields(DecodingConfig)], frozen=True
    )


@dataclass(frozen=True)
class AudioBatch:
    max_seconds: float | None = None  # None follows the device.

    def __post_init__(self) -> None:
        require_positive("batch", self, *(key.name for key in fields(self)))


@dataclass(frozen=True)
class TestBatch(AudioBatch):
    max_cells: int = 1_000_000


@dataclass(frozen=True)
class TextChanges:
    """None is what training takes by default."""

    case: str | None = None
    punctuation: str | None = None
    tags: str | None = None
    language: str | None = None


@dataclass(frozen=True)
class EvaluationSettings:
    checkpoint: str | None
    device: str
    out: str | None
    report: str | None
    data: DataConfig
    batch: TestBatch
    wer: WerConfig
    decoding: DecodingChanges
    precision: PrecisionConfig | None = None
    scoring: str = "plain"
    hypotheses: str | None = None
    baseline: str | None = None
    text: TextChanges = TextChanges()
    report_options: ReportConfig = field(default_factory=ReportConfig)
    streaming: bool = False

    def __post_init__(self) -> None:
        if self.checkpoint is None and self.hypotheses is None:
            raise UserError("checkpoint=... is required, or hypotheses=FILE for another system; --help shows examples")
        if self.checkpoint is not None and self.hypotheses is not None:
            raise UserError("give checkpoint or hypotheses, not both; to compare them, give the file as baseline")
        require_choice("scoring", self.scoring, SCORINGS)
        allowed = TextChanges(language=self.text.language if self.scoring == "whisper" else None)
        if self.checkpoint is not None and self.text != allowed:
            raise UserError("a checkpoint is scored by its own text rules; the text keys are for hypotheses=FILE")
        decodes = self.streaming or self.precision or self.batch != TestBatch() or self.decoding != DecodingChanges()
        if self.hypotheses is not None and decodes:
            raise UserError(
                "hypotheses=FILE decodes nothing, so the decoding keys, precision, batch and streaming have no effect"
            )
        if self.report is None and self.report_options != ReportConfig():
            raise UserError("report_options has no effect without report=FILE.html")
        if self.hypotheses is not None and self.data.test is None and self.data.corpus is None:
            raise UserError("hypotheses=FILE needs the references; give data.test=PATH")
        if self.data.valid is not None or (self.data.train is not None and self.report is None):
            raise UserError(
                "evaluate scores data.test; data.valid is for training, and data.train only tells a report which "
                "words are unseen"
            )


@dataclass(frozen=True)
class Endpoint:
    silence_seconds: float | None = 1.0
    max_seconds: float | None = 20.0

    def __post_init__(self) -> None:
        require_positive("endpoint", self, "silence_seconds", "max_seconds")


@dataclass(frozen=True)
class TranscriptionSettings:
    checkpoint: str
    audio: str | list[str]
    format: str
    out: str | None
    device: str
    decoding: DecodingChanges
    precision: PrecisionConfig | None = None
    batch: AudioBatch = AudioBatch()
    sample_rate: int | None = None
    endpoint: Endpoint = Endpoint()
    channels: str = "mix"
    min_score: float | None = None

    @property
    def is_live(self) -> bool:
        return "-" in as_list(self.audio)

    def __post_init__(self) -> None:
        if not (self.audio and all(as_list(self.audio))):
            raise UserError("audio is empty; give a file, a folder, or a list of them")
        _check_min_score(self.min_score, self.format)
        if self.format == "manifest" and self.is_live:
            raise UserError("format=manifest points into audio files, so it cannot take audio=-; record a file first")
        if self.format == "manifest" and not (self.out or "").lower().endswith((".jsonl", ".json")):
            raise UserError("format=manifest writes one file, and goes on with it after a stop; give out=FILE.jsonl")
        if self.is_live and (len(as_list(self.audio)) > 1 or self.out is not None):
            raise UserError("audio=- is one live stream, which is printed as it comes; give no other audio, and no out")
        require_choice("channels", self.channels, ("mix", "separate"))
        if self.is_live and self.channels != "mix":
            raise UserError("channels=separate is for files; for live audio, pipe each channel to a command of its own")
        if not self.is_live and (self.sample_rate is not None or self.endpoint != Endpoint()):
            raise UserError("sample_rate and the endpoint keys are for a live stream, which is audio=-")


@dataclass(frozen=True)
class AlignmentSettings:
    checkpoint: str
    audio: str
    text: str
    format: str = "ctm"
    head: str = "auto"
    min_score: float | None = None
    device: str = "auto"
    precision: PrecisionConfig | None = None

    def __post_init__(self) -> None:
        require_choice("format", self.format, ("ctm", "json", "srt", "vtt", "manifest"))
        require_choice("head", self.head, ("auto", "ctc", "transducer"))
        _check_min_score(self.min_score, self.format)


def _check_min_score(min_score: float | None, format: str) -> None:
    if not 0 <= (min_score or 0) <= 1:
        raise UserError(f"min_score must be from 0 to 1, not {min_score}")
    if min_score and format != "manifest":
        raise UserError("min_score chooses among segments, so it needs format=manifest")


@dataclass(frozen=True)
class ExportSettings:
    checkpoint: str
    out: str
    target: str = "sherpa-onnx"
    streaming: bool = False
    quantize: str | None = None

    def __post_init__(self) -> None:
        require_choice("target", self.target, ("sherpa-onnx", "onnx-asr", "transformers"))
        if self.quantize is not None:
            require_choice("quantize", self.quantize, ["int8"])
        if self.target == "transformers" and self.quantize is not None:
            raise UserError("transformers reads Parakeet only in floats; leave out quantize, or use target=onnx-asr")
        if self.target != "sherpa-onnx" and self.streaming:
            raise UserError("streaming=true is for target=sherpa-onnx")
