"""Parakeet's FastConformer."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from asr_app.hardware.masks import valid_frames
from asr_app.model.encoders.features import MelPower
from asr_app.model.encoders.pretrained import PretrainedEncoder, import_transformers, without_weights

_LEAST_POWER, _LEAST_DEVIATION = 2.0**-24, 1e-5


class ParakeetEncoder(PretrainedEncoder):
    """`features` has the fields of transformers' feature extractor."""

    def __init__(self, config: dict[str, Any], features: dict[str, Any], new_layers: dict[str, Any] | None) -> None:
        pretrained = without_weights(import_transformers().ParakeetEncoder, config)
        sizes = pretrained.config
        rate, shift = features["sampling_rate"], features["hop_length"]
        super().__init__(pretrained, rate, sizes.hidden_size, sizes.subsampling_factor * shift / rate, new_layers)
        self.mel = MelPower(rate, features["win_length"], False, features["n_fft"], shift, features["feature_size"])
        self._preemphasis = features["preemphasis"] or 0.0
        with torch.device("cpu"):  # No checkpoint holds its table.
            pretrained.encode_positions = type(pretrained.encode_positions)(sizes)
        self._frequencies = pretrained.encode_positions.inv_freq  # Half precision would round a buffer.

    @property
    def layers(self) -> nn.ModuleList:
        return self.pretrained.layers

    def _final_norm(self) -> nn.Module:
        return nn.Identity()

    def _embed(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        model, device = self.pretrained, waveforms.device
        emphasized = torch.sub(waveforms, F.pad(waveforms, (1, -1)), alpha=self._preemphasis)
        power = self.mel(emphasized * valid_frames(lengths, waveforms.shape[1], device), "constant").transpose(1, 2)
        lengths = (lengths // self.mel.shift).clamp(min=1)
        valid = valid_frames(lengths, power.shape[1], device)[..., None]
        features, counts = (power + _LEAST_POWER).log() * valid, valid.sum(1, keepdim=True)
        features = (features - features.sum(1, keepdim=True) / counts) * valid
        deviation = (features.square().sum(1, keepdim=True) / (counts - 1).clamp(min=1)).sqrt()
        features = (features / (deviation + _LEAST_DEVIATION)).to(model.subsampling.linear.weight.dtype)
        state = model.subsampling(features, valid[..., 0]) * model.input_scale
        kernel, stride = model.config.subsampling_conv_kernel_size, model.config.subsampling_conv_stride
        for _ in range(model.config.subsampling_factor.bit_length() - 1):
            lengths = (lengths + (kernel - 1) // 2 * 2 - kernel) // stride + 1
        return state, lengths

    def _states(self, state: Tensor, valid: Tensor, layers: range) -> Iterator[Tensor]:
        if self._frequencies.device != state.device:
            self._frequencies = self._frequencies.to(state.device, non_blocking=True)
        distances = torch.arange(state.shape[1] - 1, -state.shape[1], -1, device=state.device)
        angles = distances[:, None] * self._frequencies
        positions = (
            torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1).to(state.dtype).expand(len(state), -1, -1)
        )
        for index in layers:
            state = self.layers[index](state, attention_mask=valid[:, None, None, :], position_embeddings=positions)
            yield state
