"""Whisper's encoder, on audio of any length: its positions are cut to the audio, which is not padded to 30 seconds."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from asr_app.hardware.masks import valid_frames
from asr_app.model.encoders.features import MelPower
from asr_app.model.encoders.pretrained import PretrainedEncoder, import_transformers, without_weights

_RATE, _WINDOW, _SHIFT = 16000, 400, 160
_DECADES = 8  # Of power, below an utterance's peak.


class WhisperEncoder(PretrainedEncoder):
    def __init__(self, config: dict[str, Any], new_layers: dict[str, Any] | None) -> None:
        pretrained = without_weights(import_transformers().models.whisper.modeling_whisper.WhisperEncoder, config)
        super().__init__(pretrained, _RATE, pretrained.config.d_model, 2 * _SHIFT / _RATE, new_layers)
        self.mel = MelPower(_RATE, _WINDOW, True, _WINDOW, _SHIFT, pretrained.config.num_mel_bins)

    @property
    def layers(self) -> nn.ModuleList:
        return self.pretrained.layers

    def _final_norm(self) -> nn.Module:
        return self.pretrained.layer_norm

    def _embed(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        model, lengths = self.pretrained, -(-lengths // _SHIFT)
        power = self.mel(F.pad(waveforms, (0, _WINDOW)), "reflect")[..., : -(-waveforms.shape[1] // _SHIFT)]
        padding = ~valid_frames(lengths, power.shape[2], power.device)[:, None]
        decades = power.masked_fill(padding, 0).clamp(min=1e-10).log10()
        features = (decades.maximum(decades.amax((1, 2), keepdim=True) - _DECADES) + 4) / 4
        x = F.gelu(model.conv1(features.masked_fill(padding, 0).to(model.conv1.weight.dtype)))
        x = F.gelu(model.conv2(x.masked_fill(padding, 0))).transpose(1, 2)
        positions = torch.arange(x.shape[1], device=x.device) % model.max_source_positions
        return x + model.embed_positions(positions), (lengths + 1) // 2

    def _states(self, state: Tensor, valid: Tensor, layers: range) -> Iterator[Tensor]:
        """Audio that outlasts the positions is heard in separate windows."""
        size = self.pretrained.max_source_positions
        # A window that is all padding may see it: an empty row would be NaN.
        masks = [(part | ~part[:, :1])[:, None, None, :] for part in valid.split(size, dim=1)]
        windows = list(state.split(size, dim=1))
        for index in layers:
            windows = [self.layers[index](window, mask) for window, mask in zip(windows, masks, strict=True)]
            yield torch.cat(windows, dim=1) if len(windows) > 1 else windows[0]
