"""The built-in encoder: a filterbank, subsampling, and transformer layers with a convolution module.

In a stream it attends within a chunk and to a few before it. With `streaming=true` it always does, and its convolutions
are causal. A dynamic one hears a file whole, and is trained both ways.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from asr_app.hardware.masks import valid_frames, within_chunks
from asr_app.model.config import DYNAMIC, FeatureConfig, TransformerConfig
from asr_app.model.encoders.base import Encoder
from asr_app.model.encoders.features import FEATURE_SECONDS, Filterbank, Normalization
from asr_app.model.encoders.layers import Layer, LayerCache, Subsampling, after, product_dtype, rotary_tables
from asr_app.model.encoders.streams import EncoderStream, take_windows

# oneDNN and cuDNN prepare a kernel for each new shape. With few lengths they find it in their caches.
_FRAME_MULTIPLE = 32
# A dynamic model's step draws one of these: a chunk's size over a stream's, or None for whole utterances.
_CHUNK_SCALES = (None, None, None, 0.5, 1, 1, 1, 2)


class ChunkState(NamedTuple):
    """What streams remember of their earlier chunks. Its shapes never change, and it starts as zeros."""

    chunks: Tensor  # (B,) int64: how many there were, counted only as far as it matters
    features: Tensor  # (B, subsampling, bins): the last ones, for subsampling to look back on
    keys_and_values: Tensor  # (B, layers, ...), as in `LayerCache`
    gated: Tensor


class TransformerEncoder(Encoder):
    def __init__(self, features: dict[str, Any], streaming: bool | str, **sizes: Any) -> None:
        front_end, config = FeatureConfig(**features), TransformerConfig(**sizes)
        frame_seconds = FEATURE_SECONDS * config.subsampling
        super().__init__(sample_rate=front_end.sample_rate, width=config.width, frame_seconds=frame_seconds)
        self.config = config
        self.streaming = bool(streaming)
        self.is_dynamic = streaming == DYNAMIC
        with torch.device("cpu"):  # No checkpoint holds its tables, so they must be real in a model built on `meta`.
            self.filterbank = Filterbank(front_end)
        self.normalization = Normalization(front_end)
        self.subsampling = Subsampling(config, front_end.mel_bins)
        self.layers = nn.ModuleList(Layer(config, causal=streaming is True) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)

    def forward(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        chunk = self._drawn_chunk() if self.is_dynamic and self.training else None
        with torch.no_grad():
            features, lengths = self.filterbank(waveforms, lengths)
            features = self.normalization(features, lengths) if chunk is None else self.normalization.live(features)
            features, lengths = self.augment(features, lengths, FEATURE_SECONDS)
        if self.training:
            features = nn.functional.pad(features, (0, 0, 0, -features.shape[1] % _FRAME_MULTIPLE))
        return self.encode_features(features, lengths, chunk)

    def _drawn_chunk(self) -> int | None:
        scale = _CHUNK_SCALES[torch.randint(len(_CHUNK_SCALES), ())]
        return None if scale is None else math.ceil(scale * self.config.chunk_frames)

    def encode_features(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> tuple[Tensor, Tensor]:
        """Normalised (B, frames, bins) -> (B, T, width), and the new lengths.

        With a `chunk`, it gives what a stream with so many frames in each would.
        """
        if self.streaming and not self.is_dynamic:
            chunk = self.config.chunk_frames
        dtype = self.norm.weight.dtype
        x, lengths = self.subsampling(features.to(dtype), lengths)
        # Under autocast, this keeps the residual sum in fp32. A compiler would give a view a graph of its own.
        x = x.to(dtype, copy=self.training)
        valid = valid_frames(lengths, x.shape[1], x.device)
        padding, mask = ~valid[..., None], valid[:, None, None, :]
        rotary = self._rotary(x.shape[1])
        if chunk is not None:
            left_chunks = math.ceil(self.config.left_chunks * self.config.chunk_frames / chunk)
            mask = within_chunks(valid, chunk, left_chunks)[:, None]
        for layer in self.layers:
            x = layer(x, padding, mask, rotary, chunk=chunk)
        return self.norm(x), lengths

    def empty_state(self, batch: int) -> ChunkState:
        """Of streams that have not begun."""
        config, weight, mean = self.config, self.norm.weight, self.normalization.mean
        history = config.conv_kernel // 2 if self.is_dynamic else max(config.conv_kernel - 1, 0)
        return ChunkState(
            weight.new_zeros(batch, dtype=torch.int64),
            mean.new_zeros((batch, config.subsampling, len(mean))),
            weight.new_zeros((batch, config.layers, config.chunk_frames * config.left_chunks, 2 * self.width)),
            weight.new_zeros((batch, config.layers, history, self.width)),
        )

    def encode_chunk(self, features: Tensor, lengths: Tensor, state: ChunkState) -> tuple[Tensor, ChunkState]:
        """Encodes each stream's next chunk of normalised features. Only its last may be shorter than the tensor."""
        dtype, block, chunk = self.norm.weight.dtype, self.config.subsampling, self.config.chunk_frames
        features, last_features = after(state.features, features)
        x, lengths = self.subsampling(features.to(dtype), lengths + block, (state.chunks == 0) * block)
        x, valid = x[:, 1:].to(dtype), valid_frames(lengths - 1, chunk, x.device)
        left = state.keys_and_values.shape[2]
        mask = after(~valid_frames(left - state.chunks * chunk, left, x.device), valid)[0][:, None, None]
        padding, rotary = ~valid[..., None], self._rotary(left + chunk)
        caches = list(map(LayerCache, state.keys_and_values.unbind(1), state.gated.unbind(1)))
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, padding, mask, rotary, cache=cache)
        return self.norm(x), ChunkState(
            (state.chunks + 1).clamp(max=self.config.left_chunks + 1),
            last_features,
            torch.stack([cache.keys_and_values for cache in caches], dim=1),
            torch.stack([cache.gated for cache in caches], dim=1),
        )

    def _rotary(self, frames: int) -> tuple[Tensor, Tensor]:
        cos, sin = rotary_tables(frames, self.width // self.config.heads, self.norm.weight.device)
        dtype = product_dtype(self.norm.weight)
        return cos.to(dtype), sin.to(dtype)

    def fit_front_end(self, utterances: Iterable[Tensor]) -> None:
        features = (self.filterbank(samples[None], torch.tensor([len(samples)]))[0][0] for samples in utterances)
        # Audio that is not finite costs its own steps, which the guard names, and not the whole run.
        self.normalization.fit(frames for frames in features if frames.isfinite().all())

    def open_stream(self) -> EncoderStream:
        step = self.config.chunk_frames * self.config.subsampling * self.filterbank.shift
        return EncoderStream(step, self.filterbank.shift, tuple(field[0] for field in self.empty_state(1)))

    def advance_streams(self, streams: Sequence[EncoderStream]) -> tuple[Tensor, Tensor]:
        device, block = self.norm.weight.device, self.config.subsampling
        leads = torch.tensor([stream.begun for stream in streams]).long()  # A margin makes one more feature.
        waveforms, lengths = take_windows(streams)
        features, counts = self.filterbank(waveforms.to(device, non_blocking=True), lengths)
        wanted = self.config.chunk_frames * block
        counts = (counts - leads).clamp(max=wanted)
        features = torch.where(
            leads.bool().to(device, non_blocking=True)[:, None, None], features[:, 1:-1], features[:, :-2]
        )
        state = ChunkState(*map(torch.stack, zip(*(stream.state for stream in streams), strict=True)))
        encoded, state = self.encode_chunk(self.normalization.live(features), counts, state)
        for stream, *fields in zip(streams, *state, strict=True):
            stream.state = tuple(field.clone() for field in fields)  # A view would keep the whole batch alive.
        return encoded, (counts + block - 1) // block

    def compile_parts(self) -> None:
        """Every layer shares four graphs.

        Dropout stays between them, and so draws what it draws without them. So does the depthwise convolution, for
        which the compiler would want a graph for each length.
        """
        for layer in self.layers:
            for name in ("attention", "feedforward"):
                getattr(layer, name).compile(dynamic=True)
            for name in ("gated", "projected") if layer.convolution is not None else ():
                setattr(layer.convolution, name, torch.compile(getattr(layer.convolution, name), dynamic=True))
