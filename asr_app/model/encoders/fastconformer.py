"""The FastConformer's parts, under the names that transformers gives their weights.

They are our own so that a batch needs no padding on a CPU, and a start need not wait seconds for transformers' import.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from asr_app.errors import require_choice
from asr_app.hardware.masks import valid_frames

_ACTIVATIONS = {"silu": nn.SiLU, "swish": nn.SiLU, "relu": nn.ReLU, "gelu": nn.GELU}
_TILE_FRAMES = 32  # Of the subsampling's output. Its first layer makes a quarter of a megabyte for each.


def _activation(name: str) -> nn.Module:
    require_choice("the Parakeet encoder's activation", name, _ACTIVATIONS)
    return _ACTIVATIONS[name]()


class Layout(NamedTuple):
    """Where a batch's utterances lie: padded, as (B, T, width), or end to end, as (1, sum of `spans`, width)."""

    positions: Tensor  # (2T, width), for the distances from T down to 1 - T. T is the longest utterance's length.
    valid: Tensor | None = None  # (B, T), if they are padded.
    spans: list[int] | None = None

    def within_utterances(self, mix: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        if self.spans is None:
            return mix(*inputs)
        return torch.cat(list(map(mix, *(frames.split(self.spans, 1) for frames in inputs))), 1)


def relative_positions(frames: int, like: Tensor) -> Tensor:
    width, device = like.shape[2], like.device
    rates = 1 / 10000 ** (torch.arange(0, width, 2, dtype=torch.float32, device=device) / width)
    angles = torch.arange(frames, -frames, -1, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1).to(like.dtype)


class Pointwise(nn.Conv1d):
    """A linear layer whose weight is stored as a convolution's."""

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.squeeze(2), self.bias)


class _FeedForward(nn.Module):
    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__()
        self.linear1 = nn.Linear(config.hidden_size, config.intermediate_size, config.attention_bias)
        self.activation = _activation(config.hidden_act)
        self.dropout = nn.Dropout(config.activation_dropout)
        self.linear2 = nn.Linear(config.intermediate_size, config.hidden_size, config.attention_bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class _Attention(nn.Module):
    """With Transformer-XL's relative positions."""

    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__()
        width = config.hidden_size
        self.heads, self.dropout = config.num_attention_heads, config.attention_dropout
        self.bias_u = nn.Parameter(torch.zeros(self.heads, width // self.heads))
        self.bias_v = nn.Parameter(torch.zeros(self.heads, width // self.heads))
        self.q_proj = nn.Linear(width, width, config.attention_bias)
        self.k_proj = nn.Linear(width, width, config.attention_bias)
        self.v_proj = nn.Linear(width, width, config.attention_bias)
        self.o_proj = nn.Linear(width, width, config.attention_bias)
        self.relative_k_proj = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        query, key, value = (part(x).unflatten(2, (self.heads, -1)) for part in (self.q_proj, self.k_proj, self.v_proj))
        relative = self.relative_k_proj(layout.positions).unflatten(1, (self.heads, -1))
        relative = (relative / math.sqrt(relative.shape[2])).permute(1, 2, 0)
        middle = relative.shape[2] // 2

        def attend(*inputs: Tensor) -> Tensor:
            for_content, for_position, key, value = (part.transpose(1, 2) for part in inputs)
            frames = key.shape[2]
            by_distance = for_position @ relative[..., middle - frames : middle + frames]
            # In rows that are one shorter, each query's distances move along by one, and so line up with the keys.
            bias = by_distance.flatten(2)[..., frames:].unflatten(2, (frames, -1))[..., :frames]
            if layout.valid is not None:
                bias = bias.masked_fill(~layout.valid[:, None, None], -math.inf)
            heard = F.scaled_dot_product_attention(for_content, key, value, bias, self.dropout * self.training)
            return heard.transpose(1, 2).flatten(2)

        return self.o_proj(layout.within_utterances(attend, query + self.bias_u, query + self.bias_v, key, value))


class _Convolution(nn.Module):
    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__()
        width, bias = config.hidden_size, config.convolution_bias
        self.pointwise_conv1 = Pointwise(width, 2 * width, 1, bias=bias)
        self.depthwise_conv = nn.Conv1d(width, width, config.conv_kernel_size, groups=width, bias=bias)
        self.norm = nn.BatchNorm1d(width)
        self.activation = _activation(config.hidden_act)
        self.pointwise_conv2 = Pointwise(width, width, 1, bias=bias)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = F.glu(self.pointwise_conv1(x))
        if layout.valid is not None:
            x = x.masked_fill(~layout.valid[..., None], 0)
        x = layout.within_utterances(self._depthwise, x)
        return self.pointwise_conv2(self.activation(self.norm(x.flatten(0, 1)).view(x.shape)))

    def _depthwise(self, x: Tensor) -> Tensor:
        """As a channels-last image of height 1, (B, T, width) needs no transposed copy."""
        weight, bias = self.depthwise_conv.weight[:, :, None], self.depthwise_conv.bias
        image = x[:, None].permute(0, 3, 1, 2)
        image = F.conv2d(image, weight, bias, padding=(0, weight.shape[3] // 2), groups=len(weight))
        return image.permute(0, 2, 3, 1).squeeze(1)


class _Block(nn.Module):
    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__()
        self.feed_forward1 = _FeedForward(config)
        self.self_attn = _Attention(config)
        self.conv = _Convolution(config)
        self.feed_forward2 = _FeedForward(config)
        self.norm_feed_forward1 = nn.LayerNorm(config.hidden_size)
        self.norm_self_att = nn.LayerNorm(config.hidden_size)
        self.norm_conv = nn.LayerNorm(config.hidden_size)
        self.norm_feed_forward2 = nn.LayerNorm(config.hidden_size)
        self.norm_out = nn.LayerNorm(config.hidden_size)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = x.add(self.feed_forward1(self.norm_feed_forward1(x)), alpha=0.5)
        x = x + self.self_attn(self.norm_self_att(x), layout)
        x = x + self.conv(self.norm_conv(x), layout)
        return self.norm_out(x.add(self.feed_forward2(self.norm_feed_forward2(x)), alpha=0.5))


class _Subsampling(nn.Module):
    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__()
        channels, bins = config.subsampling_conv_channels, config.num_mel_bins
        self.kernel, self.stride = config.subsampling_conv_kernel_size, config.subsampling_conv_stride
        self.factor = self.stride ** (config.subsampling_factor.bit_length() - 1)
        self.scale = math.sqrt(config.hidden_size) if config.scale_input else 1.0
        strided = self.kernel, self.stride, (self.kernel - 1) // 2
        self.layers = nn.ModuleList([nn.Conv2d(1, channels, *strided), _activation(config.subsampler_hidden_act)])
        for _ in range(config.subsampling_factor.bit_length() - 2):
            self.layers += [nn.Conv2d(channels, channels, *strided, groups=channels), nn.Conv2d(channels, channels, 1)]
            self.layers.append(_activation(config.subsampler_hidden_act))
            bins //= self.stride
        self.layers.to(memory_format=torch.channels_last)
        self.linear = nn.Linear(channels * (bins // self.stride), config.hidden_size)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = features[:, None].to(self.linear.weight.dtype)
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d) and layer.stride != (1, 1):
                x = x * valid_frames(lengths, x.shape[2], x.device)[:, None, :, None]
                lengths = (lengths - 2 + self.kernel % 2) // self.stride + 1
            x = x.relu_() if isinstance(layer, nn.ReLU) else layer(x)  # The first one's input is the largest tensor.
        return self.linear(x.transpose(1, 2).flatten(2)) * self.scale, lengths

    def unpadded(self, utterances: Iterable[Tensor]) -> list[Tensor]:
        """As `forward`, for each utterance's (frames, bins), and in little memory."""
        rows = [torch.cat(list(self._tiles(features))) for features in utterances]
        return list((self.linear(torch.cat(rows)) * self.scale).split([len(row) for row in rows]))

    def _tiles(self, features: Tensor) -> Iterator[Tensor]:
        """Each is computed with a margin, which the convolutions' padding spoils."""
        size, margin = _TILE_FRAMES * self.factor, self.kernel // 2 * self.factor
        for first in range(0, max(len(features) - margin, 1), size):
            start, stop = max(first - margin, 0), first + size + margin
            x = features[None, None, start:stop].to(self.linear.weight.dtype)
            for layer in self.layers:
                x = x.relu_() if isinstance(layer, nn.ReLU) else layer(x)
            x = x[0, :, (first - start) // self.factor :].transpose(0, 1)
            yield x[: _TILE_FRAMES if stop < len(features) else None].flatten(1)


class FastConformer(nn.Module):
    """`config` has the fields of transformers' `ParakeetEncoderConfig`."""

    def __init__(self, config: SimpleNamespace) -> None:
        super().__init__()
        self.config = config
        self.subsampling = _Subsampling(config)
        self.layers = nn.ModuleList(_Block(config) for _ in range(config.num_hidden_layers))
