"""The settings of the `evaluate` command, and what they ask for."""

from dataclasses import dataclass
from pathlib import Path

from asr_app.data.config import DataConfig
from asr_app.data.measuring import ShowProgress
from asr_app.data.plan import BatchConfig
from asr_app.data.splits import load_test_set
from asr_app.decoding.config import DecodingConfig
from asr_app.errors import UserError
from asr_app.inference.evaluation import evaluate
from asr_app.inference.scoring import Scores, WerConfig
from asr_app.model.checkpoint import load_checkpoint
from asr_app.model.precision import PrecisionConfig, choose_device, choose_precision


@dataclass(frozen=True)
class EvaluationSettings:
    checkpoint: str
    device: str
    data: DataConfig
    batch: BatchConfig
    precision: PrecisionConfig
    wer: WerConfig
    decoding: DecodingConfig | None = None


def run_evaluation(settings: EvaluationSettings, show: ShowProgress) -> Scores:
    device, data = choose_device("device", settings.device), settings.data
    settings.wer.check(device)
    if data.train is not None or data.valid is not None:
        raise UserError("evaluate scores data.test; data.train and data.valid are for training")
    checkpoint = load_checkpoint(Path(settings.checkpoint))
    if data.test is None and data.corpus is None:  # The run's own test set, under another root if one is given.
        data = data.with_test_source(checkpoint.test_set)
    corpus = load_test_set(data, show)
    if corpus is None:
        raise UserError(f"{settings.checkpoint} was trained without a test set; give data.test=PATH")
    return evaluate(
        checkpoint,
        corpus,
        device=device,
        precision=choose_precision(settings.precision.name, device),
        decoding=settings.decoding or DecodingConfig(**checkpoint.decoding),
        wer=settings.wer,
        batching=settings.batch,
        workers=data.workers,
        show=show,
    )
