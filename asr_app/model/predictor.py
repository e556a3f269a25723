"""Prediction networks: what the labels so far say about the next one. Blanks stand before the first label."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from asr_app.model.config import PredictorConfig
from asr_app.text.tokenizer import BLANK


class Predictor(nn.Module, ABC):
    """A state is one tensor with the batch first, so a search can index and merge states of either kind."""

    def __init__(self, config: PredictorConfig, vocabulary: int) -> None:
        super().__init__()
        table = torch.empty(vocabulary, config.width)
        if not table.is_meta:  # There, drawing numbers would import torch's compiler, which takes seconds.
            nn.init.normal_(table)
        self.embedding = nn.Embedding.from_pretrained(table, freeze=False)
        self.dropout = nn.Dropout(config.dropout)

    @abstractmethod
    def forward(self, targets: Tensor) -> Tensor:
        """(B, U) -> (B, U+1, width): the output before each label, and after the last."""

    @abstractmethod
    def empty_state(self, batch: int) -> Tensor:
        """The state before any step. A search starts by stepping with the blank."""

    @abstractmethod
    def step(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Reads (B,) tokens. Returns the (B, width) output and the new state."""


class StatelessPredictor(Predictor):
    """Sees only the last `context` tokens, which are its whole state."""

    def __init__(self, config: PredictorConfig, vocabulary: int) -> None:
        super().__init__(config, vocabulary)
        self.context = config.context
        self.mixer = nn.Linear(config.context * config.width, config.width)

    def forward(self, targets: Tensor) -> Tensor:
        return self._read(F.pad(targets, (self.context, 0), value=BLANK).unfold(1, self.context, 1))

    def empty_state(self, batch: int) -> Tensor:
        return torch.full((batch, self.context), BLANK, device=self.mixer.weight.device)

    def step(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = torch.cat([state[:, 1:], tokens[:, None]], dim=1)
        return self._read(state), state

    def _read(self, windows: Tensor) -> Tensor:
        return F.relu(self.mixer(self.dropout(self.embedding(windows).flatten(-2))))


class _Lstm(nn.LSTM):
    """Stays fp32 in a bf16 model. torch lays out no bf16 weights for cuDNN, which would copy them at every step."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def converted(tensor: Tensor) -> Tensor:
            wanted = fn(tensor)
            return tensor.to(wanted.device, torch.float32) if wanted.dtype == torch.bfloat16 else wanted

        return super()._apply(converted, recurse)


class LstmPredictor(Predictor):
    """Its state is (B, 2, layers, width): the hidden and the cell vectors."""

    def __init__(self, config: PredictorConfig, vocabulary: int) -> None:
        super().__init__(config, vocabulary)
        self.lstm = _Lstm(config.width, config.width, config.layers, batch_first=True)

    def forward(self, targets: Tensor) -> Tensor:
        return self._read(F.pad(targets, (1, 0), value=BLANK), self.empty_state(len(targets)))[0]

    def empty_state(self, batch: int) -> Tensor:
        return next(self.lstm.parameters()).new_zeros((batch, 2, self.lstm.num_layers, self.lstm.hidden_size))

    def step(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if tokens.device.type != "cpu" or torch.compiler.is_exporting():
            output, state = self._read(tokens[:, None], state)
            return output[:, 0], state
        with torch.autocast("cpu", enabled=False):  # Cell by cell, as oneDNN's LSTM lays out its weights at each call.
            embedded = self.dropout(self.embedding(tokens))
            output, states = embedded.to(state.dtype), []
            for before, weights in zip(state.unbind(2), self.lstm.all_weights, strict=True):
                output, cell = torch.lstm_cell(output, before.unbind(1), *weights)
                states.append(torch.stack([output, cell], 1))
            return self.dropout(output).to(embedded.dtype), torch.stack(states, 2)

    def _read(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        # The recurrence runs in the weights' dtype. Autocast would give it fp16 on a GPU even when asked for bf16,
        # with no scaler to match, and on a CPU a type that the processor may have no LSTM kernel for.
        with torch.autocast(tokens.device.type, enabled=False):
            hidden, cell = state.permute(1, 2, 0, 3).contiguous()
            embedded = self.dropout(self.embedding(tokens))
            output, (hidden, cell) = self.lstm(embedded.to(hidden.dtype), (hidden, cell))
            return self.dropout(output).to(embedded.dtype), torch.stack([hidden, cell]).permute(2, 0, 1, 3)


def build_predictor(config: PredictorConfig, vocabulary: int) -> Predictor:
    return (StatelessPredictor if config.kind == "stateless" else LstmPredictor)(config, vocabulary)
