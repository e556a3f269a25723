"""The LightningModule: one training step for every precision and number of ranks, under any Trainer."""

import math
import os
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from asr_app.augmentation.config import AugmentationConfig
from asr_app.batching.batch import Batch
from asr_app.checkpoint.file import Checkpoint, save_checkpoint
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.search import Search
from asr_app.errors import UserError
from asr_app.evaluation.config import WerConfig
from asr_app.evaluation.scoring import Scorer
from asr_app.hardware.memory import peak_memory
from asr_app.model.encoders.lora import as_adapted, as_stored
from asr_app.model.transducer import Transducer
from asr_app.paths import user_path
from asr_app.training.adaptation.frame_cache import FrameCache
from asr_app.training.adaptation.freezing import fixed_weights
from asr_app.training.callbacks.checking import refuse_clashing_callbacks
from asr_app.training.config import GuardConfig, LossConfig, OptimizerConfig
from asr_app.training.launch.lightning_private import is_about_to_log
from asr_app.training.optim.averaging import WeightCopies
from asr_app.training.optim.optimizer import MasterOptimizer
from asr_app.training.state.progress import Progress
from asr_app.training.step.data_module import DataModule
from asr_app.training.step.guard import StepGuard, Verdict
from asr_app.training.step.objective import training_costs, validation_costs
from asr_app.training.step.precision import float32_by_default
from asr_app.training.step.running_metrics import SetResult, SetTally, StepTally


@dataclass(frozen=True)
class StepSettings:
    augmentation: AugmentationConfig
    loss: LossConfig
    optimizer: OptimizerConfig
    guard: GuardConfig
    decoding: DecodingConfig
    wer: WerConfig


class TransducerModule(LightningModule):
    """Callbacks read `verdict` after a batch, where it is None within a step, and `result` after a validation."""

    def __init__(
        self,
        model: Transducer,
        origin: Checkpoint,
        data: DataModule,
        progress: Progress,
        settings: StepSettings,
        cache: FrameCache | None = None,
    ) -> None:
        super().__init__()
        self.model = model.train()
        self.copies = WeightCopies(model, as_adapted(origin.averaged_weights, model), fixed_weights(model))
        self._cache = cache
        self.data, self.progress, self.settings = data, progress, settings
        self.origin = replace(origin, weights={}, averaged_weights=None)
        self.guard = StepGuard(settings.guard)
        self.verdict: Verdict | None = None
        self.result: SetResult | None = None
        self._recent = StepTally()
        self.run_length: tuple[int | None, int | None] | None = None  # Epochs and steps, if not the Trainer's.

    # Training

    @float32_by_default()
    def costs(self, batch: Batch, augmentation: AugmentationConfig) -> Tensor:
        encoded, lengths = self.model.encode(batch.waveforms, batch.waveform_lengths, augmentation)
        return training_costs(self.model, encoded, lengths, batch, self.settings.loss, self.progress.updates)

    @float32_by_default()
    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        self.verdict = None
        # Seeding from the batch's place in the plan leaves no random state to save.
        torch.default_generator.manual_seed(batch.seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(batch.seed)
        augmentation = self.settings.augmentation
        if self._cache is None:
            batch = batch.sometimes_joined(augmentation.join_probability)
            return self.guard.weigh(self.costs(batch, augmentation), batch)
        encoded, lengths, batch = self._cache.encode(batch, augmentation)
        costs = training_costs(self.model, encoded, lengths, batch, self.settings.loss, self.progress.updates)
        return self.guard.weigh(costs, batch)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        self.verdict = self.guard.judge(self.trainer, self._guarded, self.progress.step + 1)
        # No scale can spoil the loss itself. Lowering it for each such batch would drain it over the epochs.
        self._scaler_to_keep = {} if math.isfinite(self.verdict.loss) else self.trainer.precision_plugin.state_dict()

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        self._rate = self.settings.optimizer.learning_rate(self.progress.updates, self._share_done())
        self._optimizer.set_rate(self._rate)
        super().optimizer_step(epoch, batch_idx, optimizer, optimizer_closure)
        assert self.verdict is not None
        if self._scaler_to_keep:
            self.trainer.precision_plugin.load_state_dict(self._scaler_to_keep)
        self.data.advance()
        self.progress.skips += self.verdict.fault is not None
        if self.verdict.accepted:
            self.progress.updates += 1
            self.copies.update_average(self.settings.optimizer.ema_decay, self.progress.updates)
        self._recent.add(self.verdict)
        self._log_step("train/loss", self._recent.loss)  # The mean since the last point on the curves.

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """A Trainer's own limit, after the guard's. Lightning would look for the gradients on the masters."""
        if gradient_clip_val and self.verdict is not None and self.verdict.accepted:
            by_value = gradient_clip_algorithm == "value"
            clip = torch.nn.utils.clip_grad_value_ if by_value else torch.nn.utils.clip_grad_norm_
            clip(self._guarded, gradient_clip_val)

    def configure_optimizers(self) -> MasterOptimizer:
        if not self.training:  # As a fit that failed within a validation leaves it.
            self.train()
        self._guarded = list(self.model.parameters())
        self._optimizer = MasterOptimizer(self.model, self.copies.bind(), self.settings.optimizer)
        return self._optimizer

    def setup(self, stage: str) -> None:
        if self._cache is not None:  # It knows an utterance by its samples, which it reads on the host.
            self.data.transfer_batch_to_device = _on_the_host  # type: ignore[method-assign, assignment]
        if stage != "fit":
            return
        trainer: Any = self.trainer
        refuse_clashing_callbacks(trainer.callbacks, trainer.precision)
        if trainer.datamodule is not self.data:
            raise UserError("give Trainer.fit the data module that asr_app.build made with this module")
        if trainer.precision == "16-true":
            raise UserError(
                "precision=16-true is for inference only: updates underflow in fp16. Use precision=16-mixed"
            )

    def on_train_start(self) -> None:
        self._recent = StepTally()

    def on_train_epoch_start(self) -> None:
        self.data.require_the_dealt_step_size()

    def _share_done(self) -> float | None:
        """Of the run, whatever the size of its steps has been. None if it has no length."""
        trainer = self.trainer
        epochs, steps = self.run_length or (trainer.max_epochs, trainer.max_steps)
        within = self.data.steps_done * trainer.accumulate_grad_batches / trainer.num_training_batches
        ends = ((self.progress.epoch + within, epochs), (trainer.global_step, steps))
        return max((done / end for done, end in ends if end and end > 0), default=None)

    def on_train_batch_end(self, *_: Any) -> None:
        """Each call of `log` costs host time, so all but the loss wait until the Trainer is about to write them."""
        if self.verdict is None or not is_about_to_log(self.trainer):
            return
        recent, self._recent = self._recent, StepTally()
        self._log_step("train/gradient_norm", recent.gradient_norm)
        self._log_step("train/learning_rate", self._rate)
        self._log_step("train/skips", self.progress.skips)
        self._log_step(
            "train/audio_seconds_per_second", recent.samples / self.model.encoder.sample_rate / recent.seconds
        )
        self._log_step("train/peak_memory_mib", peak_memory(self.device) / 2**20)
        if self.verdict.loss_scale is not None:
            self._log_step("train/loss_scale", self.verdict.loss_scale)
        self._log_step("step", self.progress.step)

    def _log_step(self, tag: str, value: float) -> None:
        # On the CPU, as Lightning would wait to put a float on a GPU.
        self.log(tag, torch.tensor(value, dtype=torch.float64), prog_bar=tag == "train/loss", batch_size=1)

    # Validation searches greedily, and a test as the settings say. Both use the averaged weights.

    def on_validation_epoch_start(self) -> None:
        self._start_scoring(replace(self.settings.decoding.as_greedy(self.origin.traits.ctc_leads), lm=None))

    def on_test_epoch_start(self) -> None:
        self._start_scoring(self.settings.decoding)

    @float32_by_default()
    def validation_step(self, batch: Batch, batch_index: int) -> None:
        if batch.weight:
            if self._cache is None:
                encoded, lengths = self.model.encode(batch.waveforms, batch.waveform_lengths)
            else:
                encoded, lengths, batch = self._cache.encode(batch)
            costs = validation_costs(self.model, encoded, lengths, batch, self.settings.loss)
            self._tally.add(batch, costs, self._search(encoded, lengths)[0])

    def test_step(self, batch: Batch, batch_index: int) -> None:
        self.validation_step(batch, batch_index)

    def on_validation_epoch_end(self) -> None:
        self._end_scoring("valid")

    def on_test_epoch_end(self) -> None:
        self._end_scoring("test")

    def _start_scoring(self, decoding: DecodingConfig) -> None:
        origin = self.origin
        self._search = Search(self.model, origin.tokenizer, origin.normalizer, decoding)
        self._tally = SetTally(Scorer(origin.tokenizer, self.settings.wer, self.device, origin.hypothesis_rules))
        self.copies.lend_average()

    def _end_scoring(self, group: str) -> None:
        self.copies.take_back()
        self.result = result = self._tally.result(self.trainer)
        # Every rank has the same totals, which their maximum leaves exact.
        log = partial(self.log, sync_dist=True, reduce_fx="max")
        log(f"{group}/loss", result.loss)
        log(f"{group}/wer", 100 * result.scores.words.rate, prog_bar=True)
        log(f"{group}/cer", 100 * result.scores.characters.rate)
        if self.trainer.state.fn == "fit":
            log("step", float(self.progress.step))
            self._recent.began += self._tally.seconds  # It was not spent on training.

    # Checkpoints

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a checkpoint for `Recognizer.load`, the commands and `init_from`. Of several ranks, the first does."""
        if self.global_rank == 0:
            save_checkpoint(self.checkpoint(), user_path(path))

    def checkpoint(self) -> Checkpoint:
        """The model as it stands between two steps. Weights are the masters, so any precision can go on from them."""
        weights, averaged = map(as_stored, self.copies.state_dicts())
        keeps_average = self.settings.optimizer.ema_decay
        return replace(self.origin, weights=weights, averaged_weights=averaged if keeps_average else None)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["progress"] = asdict(self.progress)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        vars(self.progress).update(checkpoint["progress"])


def _on_the_host(batch: Any, *_: Any) -> Batch:
    return batch.to(torch.device("cpu"))
