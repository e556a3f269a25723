"""The settings of training. A key that came after the first release has a default here too, for users' own configs."""

import math
from dataclasses import dataclass, field
from typing import Any

from asr_app.errors import UserError, require_choice, require_positive, require_range
from asr_app.training.state.progress import Progress

STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_false", "ddp_find_unused_parameters_true")


@dataclass(frozen=True)
class LossConfig:
    kind: str
    ctc_weight: float
    fastemit_lambda: float
    delay_penalty: float
    skip_below: float
    prune_range: int
    simple_weight: float
    lm_only_scale: float
    am_only_scale: float
    warmup_steps: int
    sigma: float = 0.05

    def __post_init__(self) -> None:
        require_range("loss", self, "sigma")
        require_choice("loss.kind", self.kind, ("full", "fused", "pruned"))
        require_range("loss", self, "ctc_weight", "fastemit_lambda", "delay_penalty", "lm_only_scale", "am_only_scale")
        require_range("loss", self, "skip_below", below=1)
        require_positive("loss", self, "simple_weight", "warmup_steps")
        if self.prune_range < 2 or self.lm_only_scale + self.am_only_scale > 1:
            raise UserError(
                "loss.prune_range must be at least 2, and loss.lm_only_scale + loss.am_only_scale at most 1"
            )
        if self.kind == "pruned" and self.fastemit_lambda:
            raise UserError("loss=pruned has no FastEmit; use loss.delay_penalty in place of loss.fastemit_lambda")

    def check_suits(self, durations: list[int]) -> None:
        if durations and (self.kind == "pruned" or self.fastemit_lambda or self.delay_penalty):
            raise UserError(
                "a model with durations (TDT) has no loss=pruned, loss.fastemit_lambda or loss.delay_penalty; "
                "use loss=fused without them"
            )

    def heads(self) -> list[str]:
        """The extra outputs that the model needs for this loss."""
        simple = ["simple_encoder", "simple_predictor"] if self.kind == "pruned" else []
        return (["ctc"] if self.ctc_weight else []) + simple


@dataclass(frozen=True)
class OptimizerConfig:
    kind: str
    lr: float
    warmup_steps: int
    weight_decay: float
    beta1: float
    beta2: float
    ema_decay: float
    schedule: str = "inverse_sqrt"
    freeze: list[str] = field(default_factory=list)
    lr_scales: dict[str, Any] = field(default_factory=dict)  # Hydra nests a dotted name.

    def __post_init__(self) -> None:
        require_choice("optimizer.kind", self.kind, ("adamw", "muon"))
        require_choice("optimizer.schedule", self.schedule, ("inverse_sqrt", "cosine", "constant"))
        require_positive("optimizer", self, "lr", "warmup_steps")
        require_range("optimizer", self, "weight_decay")
        require_range("optimizer", self, "beta1", "beta2", "ema_decay", below=1)
        for part, scale in flatten(self.lr_scales).items():
            if type(scale) not in (int, float) or not 0 < scale < math.inf:
                raise UserError(
                    f"optimizer.lr_scales.{part} must be a positive number, not {scale!r}; see optimizer.freeze too"
                )

    def learning_rate(self, updates: int, share_done: float | None) -> float:
        """A linear warm-up, and then the schedule. Only the cosine needs to know how much of the run is done."""
        ratio = (updates + 1) / self.warmup_steps
        if ratio <= 1 or self.schedule == "constant":
            return self.lr * min(ratio, 1)
        if self.schedule == "inverse_sqrt":
            return self.lr * (1 / math.sqrt(ratio))
        if share_done is None:
            raise UserError("optimizer.schedule=cosine needs the run's length; give max_epochs or max_steps")
        total = updates / share_done if share_done else math.inf  # At the pace so far.
        fallen = (updates + 1 - self.warmup_steps) / (total + 1 - self.warmup_steps)
        return self.lr * (1 + math.cos(math.pi * fallen)) / 2


@dataclass(frozen=True)
class AdaptationConfig:
    """How a pretrained encoder learns. What is None follows the model and the amount of speech."""

    method: str | None = None
    layers: int | str | None = None  # The top ones that learn, or "all".
    lr: float | None = None
    lora_rank: int = 16
    cache: bool | str | None = None  # Or the cache's folder.
    keep_style: bool | None = None  # Whether targets take the capitals and punctuation of the starting model.

    def __post_init__(self) -> None:
        if self.method is not None:
            require_choice("adaptation.method", self.method, ("frozen", "lora", "tune"))
        require_positive("adaptation", self, "lr", "lora_rank")
        if self.layers not in (None, "all") and not (str(self.layers).isdecimal() and int(self.layers)):
            raise UserError(f"adaptation.layers must be a positive count or all, not {self.layers!r}")


@dataclass(frozen=True)
class GuardConfig:
    clip_norm: float | None
    max_loss: float | None
    min_loss: float | None
    max_skips: int
    min_loss_scale: float

    def __post_init__(self) -> None:
        require_positive("guard", self, "clip_norm", "max_loss", "min_loss", "max_skips", "min_loss_scale")


@dataclass(frozen=True)
class TrainerConfig:
    accelerator: str
    devices: Any  # A count, a list of GPUs, or "auto".
    num_nodes: Any  # A count, or "auto".
    max_epochs: int | None
    max_steps: int | None
    accumulate_grad_batches: int
    checkpoint_minutes: float
    timeout_minutes: float
    log_every_n_steps: int
    # As in Lightning, a whole number counts batches, and a float is a share of them.
    val_check_interval: int | float = 1.0
    limit_train_batches: int | float = 1.0
    limit_val_batches: int | float = 1.0
    fast_dev_run: bool | int = False
    profiler: str | None = None
    strategy: str = "auto"
    compile: bool = False

    def __post_init__(self) -> None:
        require_choice("trainer.accelerator", self.accelerator, ("auto", "cpu", "cuda", "gpu"))
        require_choice("trainer.profiler", self.profiler, (None, "simple", "advanced", "pytorch"))
        require_choice("trainer.strategy", self.strategy, STRATEGIES)
        if isinstance(gpus := self.devices, list):
            if not (gpus and all(type(gpu) is int and gpu >= 0 for gpu in gpus) and len(set(gpus)) == len(gpus)):
                raise UserError(f"trainer.devices={gpus} must list different GPUs by number, as in [1,3]")
        elif not _is_count_or_auto(self.devices):
            raise UserError(f"trainer.devices must be a positive count or auto, or a list of GPUs, not {gpus!r}")
        if not _is_count_or_auto(self.num_nodes):
            raise UserError(f"trainer.num_nodes must be a positive count or auto, not {self.num_nodes!r}")
        require_positive("trainer", self, "max_epochs", "max_steps", "accumulate_grad_batches", "log_every_n_steps")
        require_positive("trainer", self, "checkpoint_minutes", "timeout_minutes")
        require_range("trainer", self, "fast_dev_run")
        for name in ("val_check_interval", "limit_train_batches", "limit_val_batches"):
            if not 0 < (value := getattr(self, name)) <= (1 if isinstance(value, float) else math.inf):
                raise UserError(
                    f"trainer.{name} must be 1 or more batches, or a share above 0 and up to 1.0, not {value}"
                )
        if self.max_epochs is None and self.max_steps is None:
            raise UserError("the run would never end; give trainer.max_epochs or trainer.max_steps")

    def has_run_its_length(self, progress: Progress) -> bool:
        out_of_epochs = self.max_epochs is not None and progress.epoch >= self.max_epochs
        return out_of_epochs or (self.max_steps is not None and progress.step >= self.max_steps)

    def is_finished(self, progress: Progress) -> bool:
        ended = self.has_run_its_length(progress) or progress.stopped_by is not None
        return ended and progress.validated_step == progress.step


def _is_count_or_auto(value: Any) -> bool:
    return value == "auto" or (isinstance(value, int) and value > 0)


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted key."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
