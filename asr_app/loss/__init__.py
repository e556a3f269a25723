"""The transducer losses. Importing them loads torch and nothing heavier."""

from asr_app.loss.joiner import joiner_rnnt_loss
from asr_app.loss.pruned import PrunedLoss, pruned_rnnt_loss
from asr_app.loss.rnnt import RNNTLoss, rnnt_loss

__all__ = ["PrunedLoss", "RNNTLoss", "joiner_rnnt_loss", "pruned_rnnt_loss", "rnnt_loss"]
