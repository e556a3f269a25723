"""The transducer loss. Importing it loads torch and nothing heavier."""

from asr_app.loss.rnnt import RNNTLoss, rnnt_loss

__all__ = ["RNNTLoss", "rnnt_loss"]
