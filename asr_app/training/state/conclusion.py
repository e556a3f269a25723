"""After training: the final model is chosen and stored, and then scored as `evaluate` would score it."""

import logging
from dataclasses import replace

import numpy as np
import torch

from asr_app.checkpoint.file import Checkpoint, load_checkpoint
from asr_app.decoding.config import DecodingConfig
from asr_app.evaluation.evaluator import Evaluator
from asr_app.evaluation.results import Results
from asr_app.hardware.precision import Precision
from asr_app.progress import ShowProgress
from asr_app.training.adaptation.model_selection import select_model
from asr_app.training.adaptation.validation import Validation
from asr_app.training.state.folder import RunFolder
from asr_app.training.state.preparation import Run

log = logging.getLogger(__name__)


def conclude(
    run: Run, folder: RunFolder, has_trained: bool, device: torch.device, precision: Precision, show: ShowProgress
) -> tuple[float, Results | None]:
    """Gives the validation WER, and the test set's results. A run that was concluded before is only read."""
    recipe, valid = run.recipe, run.splits.valid
    # As many as the run's own validations took, which trainer.limit_val_batches may have limited.
    count = min(run.progress.best_utterances or len(valid), len(valid))
    valid = valid.select(np.linspace(0, len(valid) - 1, count).round().astype(int))

    def evaluator(checkpoint: Checkpoint) -> Evaluator:
        decoding = DecodingConfig(**checkpoint.decoding)
        return Evaluator(checkpoint, device, precision, decoding, recipe.wer, recipe.batch, recipe.data.workers)

    final = None if has_trained else load_checkpoint(folder.path)
    if final is not None and final.is_final:
        if run.has_new_decoding:
            log.warning("The decoding keys change nothing in a finished run; give them to evaluate or transcribe.")
        wer = evaluator(final)(valid, show).scores.words.rate
        log.info("Validation WER: the final model %.2f%%.", 100 * wer)
    else:
        if not has_trained:
            run.begin_in(folder)
        best = folder.best_trained()
        trained = replace(run.checkpoint, weights=best.weights, averaged_weights=best.averaged_weights)
        chosen = select_model(recipe, trained, run.state.start, lambda each: Validation(evaluator(each), valid, show))
        final, wer = chosen.checkpoint, chosen.wer
        folder.save_final(final, None if chosen.is_trained else trained)
    return wer, None if run.splits.test is None else evaluator(final)(run.splits.test, show)
