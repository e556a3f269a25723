"""What the encoders that come from transformers share: a frozen lower part, and new layers on top.

A *depth* counts pretrained layers: the state at depth 0 is the first layer's input.
"""

from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from asr_app.augmentation.features import mask_spectrum
from asr_app.extras import import_extra
from asr_app.hardware.masks import valid_frames
from asr_app.hardware.memory import release_cpu_memory
from asr_app.model.config import TransformerConfig
from asr_app.model.encoders.base import Encoder
from asr_app.model.encoders.dropout import Dropout
from asr_app.model.encoders.features import FEATURE_SECONDS
from asr_app.model.encoders.layers import Layer, product_dtype, rotary_tables, without_cudnn_attention

PRETRAINED_PART = "encoder.pretrained"  # How the names of its weights begin, in a whole model.
_SHORTEST_SHARE = 0.85  # Of the longest utterance, among those that a CPU encodes together.


def import_transformers() -> Any:
    return import_extra("transformers", "pretrained", "a pretrained model")


def without_weights(kind: Any, config: dict[str, Any]) -> Any:
    """A transformers module whose weights are yet to be filled in. Its own masks and layer dropping are not used."""
    initialization = import_extra("transformers.initialization", "pretrained", "a pretrained model")
    with torch.device("meta"), initialization.no_init_weights():
        return kind(kind.config_class.from_dict(config))


class PretrainedEncoder(Encoder):
    """`pretrained` is transformers' module or, for Parakeet, our own, whose weights have the same names.

    Args:
        new_layers: The sizes of our own layers on top, or None to give the pretrained output as it is.
    """

    def __init__(
        self, pretrained: Any, sample_rate: int, width: int, frame_seconds: float, new_layers: dict[str, Any] | None
    ) -> None:
        depth = pretrained.config.num_hidden_layers
        taps, top = [depth], None
        if new_layers is not None:  # The last layer is shaped by the old task, so two earlier ones are heard too.
            taps = sorted({round(depth * sixths / 6) for sixths in (4, 5, 6)})
            sizes = TransformerConfig(**new_layers)
            stacked = max(round(sizes.subsampling * FEATURE_SECONDS / frame_seconds), 1)
            top = _NewLayers(sizes, len(taps), width, stacked)
        super().__init__(
            sample_rate=sample_rate,
            width=width if top is None else top.config.width,
            frame_seconds=frame_seconds * (1 if top is None else top.stacked),
        )
        self.pretrained, self.top, self.depth = pretrained.eval(), top, depth
        self._taps, self._state_seconds = taps, frame_seconds
        self.frozen_depth: int | None = None  # None if even the front end learns.

    # A family's own.

    @property
    def layers(self) -> nn.ModuleList:
        raise NotImplementedError

    def _embed(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The (B, T, width) state at depth 0, and its lengths."""
        raise NotImplementedError

    def _states(self, state: Tensor, valid: Tensor, layers: range) -> Iterator[Tensor]:
        """Yields each layer's output."""
        raise NotImplementedError

    def _final_norm(self) -> nn.Module:
        raise NotImplementedError

    def lora_targets(self, layer: nn.Module) -> list[nn.Module]:
        return [module for module in layer.modules() if isinstance(module, nn.Linear)]

    def products(self) -> list[nn.Module]:
        return [module for layer in self.layers for module in self.lora_targets(layer)]

    def _groups(self, lengths: Tensor) -> Iterator[Tensor]:
        """The items that a CPU encodes together. It pays in full for padding."""
        left = lengths.argsort(descending=True, stable=True)
        while len(left):
            alike = lengths[left] >= _SHORTEST_SHARE * int(lengths[left[0]])
            yield left[alike]
            left = left[~alike]

    # Shared.

    def forward(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if self.training or waveforms.device.type != "cpu":
            return self.upper(*self.lower(waveforms, lengths))
        rows: dict[int, Tensor] = {}
        for group in self._groups(lengths):
            release_cpu_memory()
            longest = int(lengths[group].max())
            encoded, counts = self.upper(*self.lower(waveforms[group, :longest], lengths[group]))
            rows |= {item: row[:count] for item, row, count in zip(group.tolist(), encoded, counts, strict=True)}
        ordered = [rows[item] for item in range(len(rows))]
        return pad_sequence(ordered, batch_first=True), torch.tensor([len(row) for row in ordered])

    def lower(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """All that `upper` needs of the frozen part: (B, T, states, width), the deepest state last."""
        state, lengths = self._embed(waveforms, lengths)
        split, valid = self.frozen_depth or 0, valid_frames(lengths, state.shape[1], state.device)
        kept = [state] if split == 0 else []
        with without_cudnn_attention(state.device):
            for depth, output in enumerate(self._states(state, valid, range(split)), 1):
                if depth in self._taps or depth == split:
                    kept.append(output)
        return torch.stack(kept, dim=2), lengths

    def upper(self, states: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        split, valid = self.frozen_depth or 0, valid_frames(lengths, states.shape[1], states.device)
        states = states.to(next(self.pretrained.parameters()).dtype)
        if self._augmentation is not None:
            masked = mask_spectrum(states.flatten(2), lengths, 1 / self._state_seconds, self._augmentation)
            states = masked.view(states.shape)
        *tapped, state = states.unbind(2)
        tapped += [state] if split in self._taps else []
        with without_cudnn_attention(state.device):
            for depth, output in enumerate(self._states(state, valid, range(split, self.depth)), split + 1):
                if depth in self._taps:
                    tapped.append(output)
        tapped[-1] = self._final_norm()(tapped[-1])
        return (tapped[0], lengths) if self.top is None else self.top(tapped, lengths, valid)

    def freeze_below(self, depth: int | None) -> None:
        """With None, every weight that transformers would train may learn."""
        self.frozen_depth = depth
        if depth is not None:
            self.pretrained.requires_grad_(False)
            for part in [*self.layers[depth:], self._final_norm()] if depth < self.depth else []:
                part.requires_grad_(True)
        self.train(self.training)

    def cached_depths(self) -> list[int]:
        """Of the states that `lower` gives."""
        split = self.frozen_depth or 0
        return [*(depth for depth in self._taps if depth < split), split]

    def cached_numbers_a_second(self) -> float:
        return len(self.cached_depths()) * self.pretrained.config.hidden_size / self._state_seconds

    def lower_weights(self) -> dict[str, Tensor]:
        """Those below `frozen_depth`."""
        upper = {
            weight for part in [*self.layers[self.frozen_depth :], self._final_norm()] for weight in part.parameters()
        }
        return {name: weight for name, weight in self.pretrained.named_parameters() if weight not in upper}

    def train(self, mode: bool = True) -> Self:
        """Only layers that learn drop out, and a BatchNorm keeps its statistics."""
        super().train(mode)
        self.pretrained.eval()
        self.layers[self.frozen_depth :].train(mode)
        for module in self.pretrained.modules():
            if isinstance(module, nn.BatchNorm1d):
                module.eval()
        return self

    def compile_parts(self) -> None:
        for layer in [*self.layers[self.frozen_depth :], *(self.top.layers if self.top is not None else ())]:
            layer.compile(dynamic=True, options={"fallback_random": True})


class _NewLayers(nn.Module):
    """Mixes the tapped states, stacks neighbouring frames, and runs a few small layers."""

    def __init__(self, config: TransformerConfig, taps: int, width: int, stacked: int) -> None:
        super().__init__()
        self.config, self.stacked = config, stacked
        self.mix = nn.Parameter(torch.full((taps,), 1 / taps))
        self.dropout = Dropout(config.dropout)
        self.projection = nn.Linear(stacked * width, config.width)
        self.layers = nn.ModuleList(Layer(config, causal=False) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)

    def forward(self, tapped: list[Tensor], lengths: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        x = sum(F.layer_norm(state, state.shape[2:]) * share for state, share in zip(tapped, self.mix, strict=True))
        assert isinstance(x, Tensor)
        x = F.pad(x.masked_fill(~valid[..., None], 0), (0, 0, 0, -x.shape[1] % self.stacked))
        x = self.projection(self.dropout(x.unflatten(1, (-1, self.stacked)).flatten(2))).to(self.norm.weight.dtype)
        valid, lowered = valid[:, :: self.stacked], product_dtype(self.norm.weight)
        cos, sin = rotary_tables(x.shape[1], self.config.width // self.config.heads, x.device)
        for layer in self.layers:
            x = layer(x, ~valid[..., None], valid[:, None, None, :], (cos.to(lowered), sin.to(lowered)))
        return self.norm(x), -(-lengths // self.stacked)
