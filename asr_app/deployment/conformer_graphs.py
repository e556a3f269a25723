"""Our own model's parts, with the inputs and outputs that sherpa-onnx expects of a Conformer. N is the batch."""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from asr_app.deployment.graph import Graph, Run
from asr_app.model.encoders.transformer import ChunkState, TransformerEncoder
from asr_app.model.transducer import Transducer
from asr_app.text.tokenizer import BLANK

ASSUMED_SUBSAMPLING = 4  # By sherpa-onnx's token times and endpoints, whatever a model's metadata says.
# A model with fewer frames gets fillers between them, which hold this, and in which the joiner writes nothing.
_FILLER = 1e4


class _ConformerGraph(Graph):
    def __init__(self, model: Transducer) -> None:
        super().__init__(model)
        assert isinstance(model.encoder, TransformerEncoder)
        self.encoder = model.encoder
        self.fillers = max(self.encoder.config.subsampling // ASSUMED_SUBSAMPLING - 1, 0)  # After each frame.

    def metadata(self) -> dict[str, object]:
        return {
            "model_type": "conformer",  # It chooses its code by this, and refuses a type that it does not know.
            "vocab_size": self.model.joiner.vocabulary,
            "context_size": self.model.architecture.predictor.context,
            "sample_rate": self.encoder.sample_rate,
            "feature_dim": len(self.encoder.normalization.mean),
        }

    def telling(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return [output.masked_fill(output.abs() == _FILLER, 0) for output in outputs]

    def projected(self, encoded: Tensor) -> Tensor:
        frames = self.model.joiner.encoder_projection(encoded)
        if not self.fillers:
            return frames
        return F.pad(frames[:, :, None], (0, 0, 0, self.fillers), value=_FILLER).flatten(1, 2)


class EncoderGraph(_ConformerGraph):
    inputs: ClassVar = {"x": (0, 1), "x_lens": (0,)}
    outputs = ("encoder_out", "encoder_out_lens")

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        encoded, lengths = self.encoder.encode_features(self.encoder.normalization(features, lengths), lengths)
        return self.projected(encoded), lengths * (1 + self.fillers)

    def example(self, lengths: list[int]) -> tuple[Tensor, ...]:
        statistics = self.encoder.normalization
        noise = torch.randn(len(lengths), max(lengths), len(statistics.mean))
        return statistics.mean + statistics.deviation * noise, torch.tensor(lengths)


class ChunkGraph(_ConformerGraph):
    """One chunk of a streaming encoder, as sherpa-onnx runs a streaming Conformer.

    That keeps two states of shape (layers, rows, N, width), and never looks inside. The first has the keys and
    values, and a row for the count of chunks: sherpa-onnx's own count, `processed_lens`, starts again at each
    endpoint although the states go on. The second has the convolutions' past, and rows for the last features.
    """

    inputs: ClassVar = {"x": (0,), "attn_cache": (2,), "cnn_cache": (2,), "processed_lens": (0,)}
    outputs = ("encoder_out", "new_attn_cache", "new_cnn_cache")

    def __init__(self, model: Transducer) -> None:
        super().__init__(model)
        config = self.encoder.config
        empty = self.encoder.empty_state(1)
        self.window = config.chunk_frames * config.subsampling
        self.last_features = empty.features.shape[1:]
        self.left = empty.keys_and_values.shape[2]
        self.history = empty.gated.shape[2]
        self.feature_rows = math.ceil(empty.features.numel() / (config.layers * config.width))

    def forward(self, features: Tensor, attention: Tensor, convolution: Tensor, counts: Tensor) -> tuple[Tensor, ...]:
        lengths = torch.full_like(counts, self.window)
        features = self.encoder.normalization.live(features)
        encoded, state = self.encoder.encode_chunk(features, lengths, self._unpack(attention, convolution))
        return self.projected(encoded), *self._pack(state)

    def _unpack(self, attention: Tensor, convolution: Tensor) -> ChunkState:
        attention, convolution = attention.permute(2, 0, 1, 3), convolution.permute(2, 0, 1, 3)
        batch, layers, _, width = attention.shape
        features = convolution[:, :, self.history :].flatten(1)[:, : self.last_features.numel()]
        return ChunkState(
            attention[:, 0, 0, 0].long(),
            features.unflatten(1, self.last_features),
            attention[:, :, 1:].reshape(batch, layers, self.left, 2 * width),
            convolution[:, :, : self.history],
        )

    def _pack(self, state: ChunkState) -> tuple[Tensor, Tensor]:
        batch, layers, _, width = state.gated.shape
        attention = state.chunks.float().view(batch, 1, 1, 1).expand(batch, layers, 1, width)
        spare = layers * self.feature_rows * width - self.last_features.numel()
        convolution = F.pad(state.features.flatten(1), (0, spare)).view(batch, layers, self.feature_rows, width)
        if self.left:
            attention = torch.cat([attention, state.keys_and_values.view(batch, layers, 2 * self.left, width)], dim=2)
        if self.history:
            convolution = torch.cat([state.gated, convolution], dim=2)
        return attention.permute(1, 2, 0, 3).contiguous(), convolution.permute(1, 2, 0, 3).contiguous()

    def example(self, lengths: list[int]) -> tuple[Tensor, ...]:
        features, counts = EncoderGraph(self.model).example([self.window] * len(lengths))
        return features, *self._pack(self.encoder.empty_state(len(lengths))), counts

    def metadata(self) -> dict[str, object]:
        return super().metadata() | {
            "num_encoder_layers": self.encoder.config.layers,
            "encoder_dim": self.encoder.width,
            "T": self.window,
            "decode_chunk_len": self.window,
            "pad_length": 0,
            "left_context": 1 + 2 * self.left,
            "cnn_module_kernel": self.history + self.feature_rows + 1,
        }

    def trials(self, run: Run) -> Iterator[tuple[Tensor, Tensor]]:
        """Chunk by chunk until the caches have turned over, against torch on the whole recording."""
        whole, encoder = EncoderGraph(self.model), self.encoder
        chunks = encoder.config.left_chunks + 3
        for batch in (1, 2):
            features, lengths = whole.example([chunks * self.window] * batch)
            _, *states, counts = self.example([0] * batch)
            encoded, _ = encoder.encode_features(
                encoder.normalization.live(features), lengths, encoder.config.chunk_frames
            )
            truths = self.projected(encoded).chunk(chunks, 1)
            for window, truth in zip(features.chunk(chunks, 1), truths, strict=True):
                found, *states = run(window, *states, counts)
                found, truth = self.telling([found, truth])
                yield found, truth


class DecoderGraph(_ConformerGraph):
    inputs: ClassVar = {"y": (0,)}
    outputs = ("decoder_out",)

    def forward(self, context: Tensor) -> tuple[Tensor]:
        context = context.clamp(min=BLANK)  # sherpa-onnx writes -1 before the first token.
        predicted, _ = self.model.predictor.step(context[:, -1], context.roll(1, 1))
        return (self.model.joiner.predictor_projection(predicted),)

    def example(self, lengths: list[int]) -> tuple[Tensor, ...]:
        shape = (len(lengths), self.model.architecture.predictor.context)
        return (torch.randint(-1, self.model.joiner.vocabulary, shape),)


class JoinerGraph(_ConformerGraph):
    inputs: ClassVar = {"encoder_out": (0,), "decoder_out": (0,)}
    outputs = ("logit",)

    def forward(self, encoder_out: Tensor, predictor_out: Tensor) -> tuple[Tensor]:
        if not self.fillers:
            return (self.model.joiner(encoder_out, predictor_out),)
        is_filler = encoder_out[:, :1] == _FILLER
        logits = self.model.joiner(encoder_out.masked_fill(is_filler, 0), predictor_out)
        return (logits.masked_fill(is_filler & (torch.arange(logits.shape[1]) != BLANK), -_FILLER),)

    def example(self, lengths: list[int]) -> tuple[Tensor, ...]:
        return tuple(torch.randn(len(lengths), self.model.architecture.joiner.width) for _ in self.inputs)
