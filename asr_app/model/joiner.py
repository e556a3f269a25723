"""The joiner: logits for a frame and a label history."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from asr_app.loss import joiner_rnnt_loss, joiner_tdt_loss, rnnt_loss, tdt_loss
from asr_app.model.config import JoinerConfig
from asr_app.text.tokenizer import BLANK

_FEW_ROWS, _MANY_CLASSES = 128, 1000


class Joiner(nn.Module):
    """The two projections are applied once for each frame and label, by the caller, and not once for each cell.

    With `durations` it is a TDT joiner, which has a logit for each of them after the tokens'.
    """

    def __init__(
        self, config: JoinerConfig, encoder_width: int, predictor_width: int, vocabulary: int, durations: Sequence[int]
    ) -> None:
        super().__init__()
        self.activation, self.vocabulary, self.durations = config.activation, vocabulary, list(durations)
        self.encoder_projection = nn.Linear(encoder_width, config.width)
        self.predictor_projection = nn.Linear(predictor_width, config.width)
        self.output = nn.Linear(config.width, vocabulary + len(durations))

    def forward(self, encoder_out: Tensor, predictor_out: Tensor) -> Tensor:
        """Projected (..., D) inputs that broadcast together -> (..., V + durations)."""
        hidden = encoder_out + predictor_out
        hidden = hidden.tanh_() if self.activation == "tanh" else hidden.relu_()
        if not self._is_a_narrow_product(hidden):
            return self.output(hidden)
        columns = torch.addmm(self.output.bias[:, None], self.output.weight, hidden.reshape(-1, hidden.shape[-1]).T)
        return columns.T.contiguous().view(*hidden.shape[:-1], -1)

    def _is_a_narrow_product(self, hidden: Tensor) -> bool:
        """As in a step of a search. On an AMD processor, MKL is up to four times as fast with that transposed."""
        if self.training or hidden.device.type != "cpu" or torch.compiler.is_compiling():
            return False
        is_plain = type(self.output) is nn.Linear and self.vocabulary >= _MANY_CLASSES
        return is_plain and 1 < hidden.shape[:-1].numel() <= _FEW_ROWS

    def costs(self, encoded: Tensor, predicted: Tensor, *indices: Tensor, fused: bool = True, **options: Any) -> Tensor:
        """Each item's exact cost, from the encoder's and the predictor's outputs. The rest goes to the loss."""
        encoder_out, predictor_out = self.encoder_projection(encoded), self.predictor_projection(predicted)
        options |= {"blank": BLANK, "reduction": "none"}
        if self.durations:
            options["durations"] = self.durations
        loss: Any
        if fused:
            loss = joiner_tdt_loss if self.durations else joiner_rnnt_loss
            weight, bias = self.output.weight, self.output.bias
            return loss(encoder_out, predictor_out, weight, bias, *indices, activation=self.activation, **options)
        loss = tdt_loss if self.durations else rnnt_loss
        return loss(self(encoder_out[:, :, None], predictor_out[:, None]), *indices, inplace=True, **options)
