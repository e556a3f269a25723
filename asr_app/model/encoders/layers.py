"""The transformer's parts: convolutional subsampling, and pre-norm layers with rotary positions.

Padding is masked before every layer that mixes frames, so an utterance's output does not depend on its batch.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from asr_app.hardware.masks import valid_frames
from asr_app.model.config import TransformerConfig
from asr_app.model.encoders.dropout import Dropout


@dataclass
class LayerCache:
    """What a layer remembers of a stream's earlier chunks. The layer replaces both, with tensors of the same shape."""

    keys_and_values: Tensor  # (B, frames that attention looks back, 2 * width), without positions
    gated: Tensor  # (B, frames that the convolution looks back, width)


def product_dtype(weight: Tensor) -> torch.dtype:
    """The dtype of a matrix product with `weight`."""
    lowered = weight.dtype != torch.float64 and torch.is_autocast_enabled(weight.device.type)
    return torch.get_autocast_dtype(weight.device.type) if lowered else weight.dtype


def without_cudnn_attention(device: torch.device) -> AbstractContextManager[object]:
    """cuDNN's attention would prepare a plan for each new shape, and batches have many."""
    return sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]) if device.type == "cuda" else nullcontext()


def after(past: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
    """The two (B, frames, width) tensors in a row, and the last frames of that, which are the next past."""
    if not past.shape[1]:
        return frames, past
    joined = torch.cat([past.to(frames.dtype), frames], dim=1)
    return joined, joined[:, frames.shape[1] :]


class Subsampling(nn.Module):
    """Each 3 x 3 convolution halves time and frequency. An output sees no input after its own block of frames."""

    def __init__(self, config: TransformerConfig, bins: int) -> None:
        super().__init__()
        channels = config.subsampling_channels
        self.convolutions = nn.ModuleList()
        for depth in range(config.subsampling.bit_length() - 1):
            self.convolutions.append(nn.Conv2d(channels if depth else 1, channels, 3, stride=2, padding=1))
            bins = (bins + 1) // 2
        # Channels last is the fast layout on every device. With one input channel, only the weights can ask for it.
        self.convolutions.to(memory_format=torch.channels_last)
        self.projection = nn.Linear(channels * bins, config.width)

    def forward(self, features: Tensor, lengths: Tensor, starts: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Frames before `starts`, which are whole blocks, are padding too."""
        x = features[:, None]
        for depth, convolution in enumerate(self.convolutions):
            valid = valid_frames(lengths, x.shape[2], x.device)
            if starts is not None:
                valid = valid & ~valid_frames(starts // 2**depth, x.shape[2], x.device)
            valid = valid[:, None, :, None]
            x = x * valid.to(x.dtype) if depth else x.masked_fill(~valid, 0)
            x, lengths = convolution(x).relu_(), (lengths + 1) // 2
        return self.projection(x.permute(0, 2, 3, 1).flatten(2)), lengths


def rotary_tables(frames: int, head_width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Cosines and signed sines, (frames, head_width). They are fp32: bf16 cannot tell frame 256 from frame 257."""
    rates = 10000 ** (-torch.arange(0, head_width, 2, dtype=torch.float32, device=device) / head_width)
    angles = torch.arange(frames, dtype=torch.float32, device=device)[:, None] * rates
    return angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], dim=1)


class SelfAttention(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.norm = nn.LayerNorm(config.width)
        self.inputs = nn.Linear(config.width, 3 * config.width)
        self.output = nn.Linear(config.width, config.width)

    def forward(
        self, x: Tensor, mask: Tensor | None, rotary: tuple[Tensor, Tensor], cache: LayerCache | None = None
    ) -> Tensor:
        """`mask` broadcasts to (B, heads, queries, keys), and is true where a query may look."""
        projected = self.inputs(self.norm(x)).unflatten(2, (3, self.heads, -1))
        if cache is None:
            placed, value = projected.split([2, 1], 2)
            query, key = _rotate(placed.flatten(2, 3), rotary).chunk(2, 2)
            value = value.squeeze(2)
        else:
            seen, cache.keys_and_values = after(cache.keys_and_values, projected[:, :, 1:].flatten(2))
            seen = seen.unflatten(2, (2, self.heads, -1))
            query = _rotate(projected[:, :, 0], rotary)
            key, value = _rotate(seen[:, :, 0], rotary), seen[:, :, 1]
        query, key, value = (y.transpose(1, 2) for y in (query, key, value))
        return self.output(_attend(query, key, value, mask).transpose(1, 2).flatten(2))


def _rotate(x: Tensor, rotary: tuple[Tensor, Tensor]) -> Tensor:
    """Gives (B, frames, heads, head width) the tables' last positions. Only differences of position matter."""
    cos, sin = (table[table.shape[0] - x.shape[1] :, None].to(x.dtype) for table in rotary)
    return torch.addcmul(x * cos, x.roll(x.shape[3] // 2, 3), sin)


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    if query.is_cuda:
        with without_cudnn_attention(query.device):
            return F.scaled_dot_product_attention(query, key, value, mask)
    real = torch.promote_types(query.dtype, torch.float32)  # On a CPU, its backward is several times slower in half.
    with torch.autocast(query.device.type, enabled=False):
        return F.scaled_dot_product_attention(query.to(real), key.to(real), value.to(real), mask).to(query.dtype)


class Convolution(nn.Module):
    """The Conformer's convolution module, with LayerNorm in place of BatchNorm.

    Unless it is causal it looks both ways, but not past the end of a chunk (Li et al. 2023).
    """

    def __init__(self, config: TransformerConfig, causal: bool) -> None:
        super().__init__()
        width, kernel = config.width, config.conv_kernel
        self.causal = causal
        self.history = kernel - 1 if causal else kernel // 2
        self.norm = nn.LayerNorm(width)
        self.gate = nn.Linear(width, 2 * width)
        self.depthwise = nn.Conv2d(width, width, (1, kernel), padding=(0, 0 if causal else kernel // 2), groups=width)
        self.depthwise.to(memory_format=torch.channels_last)  # As its gradient will be, which DDP expects.
        self.depthwise_norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, padding: Tensor, chunk: int | None, cache: LayerCache | None) -> Tensor:
        x, frames = self.gated(x, padding), x.shape[1]
        if cache is not None:
            x, cache.gated = after(cache.gated, x)
            mixed = self._mixed(x[:, None])[:, 0, -frames:]
        elif self.causal:
            mixed = self._mixed(F.pad(x, (0, 0, self.history, 0))[:, None])[:, 0]
        elif chunk is None:
            mixed = self._mixed(x[:, None])[:, 0]
        else:  # A row for each chunk, after its history.
            rows = F.pad(x, (0, 0, self.history, -frames % chunk)).unfold(1, self.history + chunk, chunk)
            mixed = self._mixed(rows.transpose(2, 3).contiguous())[:, :, self.history :].flatten(1, 2)[:, :frames]
        return self.projected(mixed.contiguous())

    def _mixed(self, rows: Tensor) -> Tensor:
        """As a channels-last image, (B, rows, T, width) needs no transposed copy."""
        return self.depthwise(rows.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

    def gated(self, x: Tensor, padding: Tensor) -> Tensor:
        return F.glu(self.gate(self.norm(x))).masked_fill(padding, 0)

    def projected(self, x: Tensor) -> Tensor:
        return self.output(F.silu(self.depthwise_norm(x)))


class Layer(nn.Module):
    def __init__(self, config: TransformerConfig, causal: bool) -> None:
        super().__init__()
        self.attention = SelfAttention(config)
        self.convolution = Convolution(config, causal) if config.conv_kernel else None
        self.feedforward = nn.Sequential(
            nn.LayerNorm(config.width),
            nn.Linear(config.width, config.feedforward),
            nn.SiLU(),
            nn.Linear(config.feedforward, config.width),
        )
        self.dropout = Dropout(config.dropout)

    def forward(
        self,
        x: Tensor,
        padding: Tensor,
        mask: Tensor | None,
        rotary: tuple[Tensor, Tensor],
        *,
        chunk: int | None = None,
        cache: LayerCache | None = None,
    ) -> Tensor:
        """`padding` is (B, T, 1), and true beyond an item's length. With a `cache`, `x` is one chunk."""
        x = x + self.dropout(self.attention(x, mask, rotary, cache))
        if self.convolution is not None:
            x = x + self.dropout(self.convolution(x, padding, chunk, cache))
        return x + self.dropout(self.feedforward(x))
