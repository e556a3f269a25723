"""Everything that describes a training run. The defaults are in conf/. Reading one imports no torch."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from asr_app.augmentation.config import AugmentationConfig
from asr_app.batching.config import BatchConfig
from asr_app.corpus.config import DataConfig, as_list
from asr_app.decoding.config import DecodingConfig
from asr_app.errors import UserError, require_choice
from asr_app.evaluation.config import WerConfig
from asr_app.hardware.config import PrecisionConfig
from asr_app.model.config import ModelConfig
from asr_app.paths import user_path
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import TokenizerConfig
from asr_app.training.config import AdaptationConfig, GuardConfig, LossConfig, OptimizerConfig, TrainerConfig


@dataclass(frozen=True)
class Recipe:
    run_dir: str
    seed: int
    init_from: str | None
    init_tokenizer: str
    data: DataConfig
    text: TextNormalizer
    tokenizer: TokenizerConfig
    batch: BatchConfig
    augmentation: AugmentationConfig
    model: ModelConfig
    loss: LossConfig
    optimizer: OptimizerConfig
    guard: GuardConfig
    precision: PrecisionConfig
    trainer: TrainerConfig
    decoding: DecodingConfig
    wer: WerConfig
    logger: dict[str, Any] = field(default_factory=lambda: {"kind": "tensorboard"})  # The rest are its arguments.
    callbacks: dict[str, Any] = field(default_factory=dict)  # By name, each with a `_target_`, or None.
    adaptation: AdaptationConfig = field(default_factory=AdaptationConfig)
    _chosen: tuple[str, ...] = ()  # Not a setting: the keys that the user gave, which no default of a model replaces.

    def __post_init__(self) -> None:
        require_choice("init_tokenizer", self.init_tokenizer, ("keep", "new"))
        if not 0 <= self.seed < 2**63:
            raise UserError(f"seed must be from 0 to 2**63 - 1, not {self.seed}")
        self.loss.check_suits(self.model.durations)
        require_choice("logger.kind", self.logger.get("kind"), ("tensorboard", "csv", "wandb", "mlflow"))
        for name, callback in self.callbacks.items():
            if callback is not None and not (isinstance(callback, dict) and "_target_" in callback):
                raise UserError(f"callbacks.{name} names no class; add +callbacks.{name}._target_=MODULE.CLASS")

    def chose(self, key: str) -> bool:
        """Whether the user gave this key, or one within it."""
        return any(f"{chosen}.".startswith(f"{key}.") for chosen in self._chosen)

    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "_chosen"}

    def input_files(self) -> list[Path]:
        """What its keys name, which the run must not write over. Some may be no files."""
        data, hotwords = self.data, self.decoding.hotwords
        names = [name for paths in (data.train, data.valid, data.test) for name in as_list(paths or [])]
        names += [name for name in (self.tokenizer.model, self.decoding.lm, hotwords) if isinstance(name, str)]
        return [user_path(name) for name in names]

    def callbacks_digest(self) -> str:
        """Tells whether the callbacks have changed, without naming their classes."""
        return hashlib.sha256(json.dumps(self.callbacks, sort_keys=True).encode()).hexdigest()[:16]
