"""Parakeet's encoder: NeMo's features, and a FastConformer."""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from asr_app.batching.batch import pad_rows
from asr_app.hardware.masks import valid_frames
from asr_app.model.encoders.fastconformer import FastConformer, Layout, Pointwise, relative_positions
from asr_app.model.encoders.features import MelPower
from asr_app.model.encoders.pretrained import PretrainedEncoder

_LEAST_POWER, _LEAST_DEVIATION = 2.0**-24, 1e-5
_GROUP_SECONDS = 32  # A CPU's products want hundreds of frames, but with more their results outgrow its caches.


class ParakeetEncoder(PretrainedEncoder):
    """`features` has the fields of transformers' feature extractor."""

    def __init__(self, config: dict[str, Any], features: dict[str, Any], new_layers: dict[str, Any] | None) -> None:
        sizes = SimpleNamespace(**config)
        with torch.device("meta"):
            pretrained = FastConformer(sizes)
        rate, shift = features["sampling_rate"], features["hop_length"]
        super().__init__(pretrained, rate, sizes.hidden_size, sizes.subsampling_factor * shift / rate, new_layers)
        self.mel = MelPower(rate, features["win_length"], False, features["n_fft"], shift, features["feature_size"])
        self._preemphasis = features["preemphasis"] or 0.0
        self._is_compiled = False

    @property
    def layers(self) -> nn.ModuleList:
        return self.pretrained.layers

    def _final_norm(self) -> nn.Module:
        return nn.Identity()

    def products(self) -> list[nn.Module]:
        return [module for module in self.layers.modules() if isinstance(module, nn.Linear | Pointwise)]

    def _groups(self, lengths: Tensor) -> Iterator[Tensor]:
        """Equal shares of the audio, whatever the items' lengths, since the layers leave the padding out."""
        total = int(lengths.sum())
        count = math.ceil(total / (_GROUP_SECONDS * self.sample_rate))
        shares = (lengths.cumsum(0) - (lengths + 1) // 2) * count // total
        for share in shares.unique():
            yield (shares == share).nonzero()[:, 0]

    def features(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, frames, bins) logarithms, each bin normalised within its utterance, and the frame counts."""
        device = waveforms.device
        emphasized = torch.sub(waveforms, F.pad(waveforms, (1, -1)), alpha=self._preemphasis)
        power = self.mel(emphasized * valid_frames(lengths, waveforms.shape[1], device), "constant").transpose(1, 2)
        lengths = (lengths // self.mel.shift).clamp(min=1)
        valid = valid_frames(lengths, power.shape[1], device)[..., None]
        counts = valid.sum(1, keepdim=True)
        features = (power + _LEAST_POWER).log() * valid
        features = (features - features.sum(1, keepdim=True) / counts) * valid
        deviation = (features.square().sum(1, keepdim=True) / (counts - 1).clamp(min=1)).sqrt()
        return features / (deviation + _LEAST_DEVIATION), lengths

    def encode_features(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The rest of `forward`, in steps that do not depend on the lengths, so that they can be exported."""
        state, lengths = self.pretrained.subsampling(features, lengths)
        layout = Layout(relative_positions(state.shape[1], state), valid_frames(lengths, state.shape[1], state.device))
        for layer in self.layers:
            state = layer(state, layout)
        return state, lengths

    def _embed(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if waveforms.device.type != "cpu":
            return self.pretrained.subsampling(*self.features(waveforms, lengths))
        alone = (
            self.features(row[None, :length], length[None]) for row, length in zip(waveforms, lengths, strict=True)
        )
        return pad_rows(self.pretrained.subsampling.unpadded(features[0, :count] for features, count in alone))

    def _states(self, state: Tensor, valid: Tensor, layers: range) -> Iterator[Tensor]:
        positions = relative_positions(state.shape[1], state)
        if state.device.type != "cpu" or self._is_compiled:  # A compiler would want a graph for each batch.
            for index in layers:
                state = self.layers[index](state, Layout(positions, valid))
                yield state
            return
        packed, layout = state[valid][None], Layout(positions, spans=valid.sum(1).tolist())
        for index in layers:
            packed = self.layers[index](packed, layout)
            yield packed.new_zeros(state.shape).index_put_((valid,), packed[0])

    def compile_parts(self) -> None:
        super().compile_parts()
        self._is_compiled = True
