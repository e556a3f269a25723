"""wav2vec 2.0, HuBERT and WavLM."""

import math
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from asr_app.batching.batch import pad_rows
from asr_app.model.encoders.pretrained import PretrainedEncoder, import_transformers, without_weights

FAMILY = {"wav2vec2": "Wav2Vec2", "hubert": "Hubert", "wavlm": "WavLM"}  # By `model_type`, how its classes begin.


class Wav2Vec2Encoder(PretrainedEncoder):
    """`normalize` is whether each waveform is brought to zero mean and unit variance."""

    def __init__(
        self, config: dict[str, Any], sample_rate: int, normalize: bool, new_layers: dict[str, Any] | None
    ) -> None:
        pretrained = without_weights(getattr(import_transformers(), f"{FAMILY[config['model_type']]}Model"), config)
        sizes = pretrained.config
        super().__init__(
            pretrained, sample_rate, sizes.hidden_size, math.prod(sizes.conv_stride) / sample_rate, new_layers
        )
        self._normalize, self._norm_is_last = normalize, sizes.do_stable_layer_norm
        self._is_wavlm = sizes.model_type == "wavlm"
        self._one_frame = 1 + sum(
            (size - 1) * math.prod(sizes.conv_stride[:n]) for n, size in enumerate(sizes.conv_kernel)
        )

    @property
    def layers(self) -> nn.ModuleList:
        return self.pretrained.encoder.layers

    def _final_norm(self) -> nn.Module:
        return self.pretrained.encoder.layer_norm if self._norm_is_last else nn.Identity()

    def lora_targets(self, layer: Any) -> list[nn.Module]:
        """WavLM's attention reads its projections' weights without calling them, and so would skip an adapter."""
        return super().lora_targets(layer.feed_forward if self._is_wavlm else layer)

    def _embed(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """One utterance at a time: the base models' group norm would take the padding into its statistics."""
        return pad_rows(
            [self._embed_one(row[:length]) for row, length in zip(waveforms, lengths.tolist(), strict=True)]
        )

    def _embed_one(self, samples: Tensor) -> Tensor:
        model = self.pretrained
        if self._normalize:
            samples = F.layer_norm(samples, samples.shape, eps=1e-7)
        samples = F.pad(samples, (0, max(self._one_frame - len(samples), 0)))
        features = model.feature_extractor(samples[None].to(model.feature_projection.projection.weight.dtype))
        projected = model.feature_projection(features.transpose(1, 2))
        x = projected[0] if isinstance(projected, tuple) else projected
        x = x + model.encoder.pos_conv_embed(x)
        return (x if self._norm_is_last else model.encoder.layer_norm(x))[0]

    def _states(self, state: Tensor, valid: Tensor, layers: range) -> Iterator[Tensor]:
        if self._is_wavlm and layers:  # Its first layer holds the relative positions of all.
            first: Any = self.layers[0]
            bias = first.attention.compute_bias(state.shape[1], state.shape[1]).repeat(len(state), 1, 1)
        for index in layers:
            if self._is_wavlm:
                state, _ = self.layers[index](state, attention_mask=valid, position_bias=bias)
            else:
                state = self.layers[index](state, attention_mask=valid[:, None, None, :])
            yield state
