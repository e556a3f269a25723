"""Parakeet's parts, with the inputs and outputs of NeMo's graphs, where time is the last axis.

onnx-asr finds them by these names, and sherpa-onnx by their order. The model's rows must be in NeMo's order.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from asr_app.deployment.graph import Graph, trace, varying
from asr_app.deployment.repeated_layers import AnyLayer, LayerCall, expand_calls, tensors_of
from asr_app.model.config import PARAKEET, Architecture
from asr_app.model.encoders.fastconformer import relative_positions
from asr_app.model.encoders.parakeet import ParakeetEncoder
from asr_app.model.transducer import Transducer
from asr_app.pretrained.parakeet import NEVER


def has_nemos_parts(model: Architecture) -> bool:
    """Whether these graphs are the model's."""
    return model.encoder_kind == PARAKEET


class NemoEncoderGraph(Graph):
    inputs: ClassVar = {"audio_signal": (0, 2), "length": (0,)}
    outputs = ("outputs", "encoded_lengths")
    tolerance = 1e-3  # The 24 layers of the 0.6B model grow fp32's own rounding to 5e-5.

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        assert isinstance(self.model.encoder, ParakeetEncoder)
        encoded, lengths = self.model.encoder.encode_features(features.transpose(1, 2), lengths)
        return self.model.joiner.encoder_projection(encoded).transpose(1, 2), lengths

    def example(self, lengths: list[int]) -> tuple[Tensor, ...]:
        bins = self.model.architecture.encoder_settings["config"]["num_mel_bins"]
        return torch.randn(len(lengths), bins, max(lengths)), torch.tensor(lengths)

    def traced(self) -> torch.onnx.ONNXProgram:
        encoder: Any = self.model.encoder
        layers, x = encoder.layers, torch.randn(3, 26, encoder.width)
        tensors = [tensor.detach() for tensor in tensors_of(layers[0]).values()]
        example = x, relative_positions(x.shape[1], x), x[..., 0] > 0, tensors
        shapes = [varying((0, 1)), varying((0,)), varying((0, 1)), [{}] * len(tensors)]
        any_layer = trace(AnyLayer(layers[0]), example, shapes)
        encoder.pretrained.layers = nn.ModuleList(map(LayerCall, layers))
        try:
            program = super().traced()
        finally:
            encoder.pretrained.layers = layers
        expand_calls(program.model, any_layer.model)
        return program

    def metadata(self) -> dict[str, object]:
        """For sherpa-onnx."""
        model = self.model.architecture
        return {
            "model_type": "EncDecRNNTBPEModel",
            "url": "parakeet-tdt" if model.durations else "parakeet-rnnt",  # It knows a TDT model by this alone.
            "vocab_size": self.model.joiner.vocabulary - 1,
            "subsampling_factor": model.encoder_settings["config"]["subsampling_factor"],
            "feat_dim": model.encoder_settings["config"]["num_mel_bins"],
            "normalize_type": "per_feature",
            "pred_rnn_layers": model.predictor.layers,
            "pred_hidden": model.predictor.width,
        }


class NemoDecoderGraph(Graph):
    inputs: ClassVar = {"targets": (0,), "target_length": (0,), "input_states_1": (1,), "input_states_2": (1,)}
    outputs = ("outputs", "prednet_lengths", "output_states_1", "output_states_2")

    def forward(self, tokens: Tensor, lengths: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        predicted, state = self.model.predictor.step(tokens[:, 0], torch.stack([hidden, cell]).permute(2, 0, 1, 3))
        hidden, cell = state.permute(1, 2, 0, 3)
        return self.model.joiner.predictor_projection(predicted)[..., None], lengths.clone(), hidden, cell

    def example(self, lengths: list[int]) -> tuple[Tensor, ...]:
        sizes = self.model.architecture.predictor
        tokens = torch.randint(self.model.joiner.vocabulary, (len(lengths), 1), dtype=torch.int32)
        states = (torch.rand(sizes.layers, len(lengths), sizes.width) - 0.5 for _ in range(2))
        return tokens, torch.ones(len(lengths), dtype=torch.int32), *states


class NemoJoinerGraph(Graph):
    inputs: ClassVar = {"encoder_outputs": (0,), "decoder_outputs": (0,)}
    outputs = ("outputs",)

    def forward(self, encoder_out: Tensor, predictor_out: Tensor) -> tuple[Tensor]:
        return (self.model.joiner(encoder_out[..., 0], predictor_out[..., 0])[:, None, None],)

    def example(self, lengths: list[int]) -> tuple[Tensor, ...]:
        return tuple(torch.randn(len(lengths), self.model.architecture.joiner.width, 1) for _ in range(2))

    def telling(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return [output.masked_fill(output == NEVER, 0) for output in outputs]


class NemoDecoderJoinerGraph(Graph):
    inputs: ClassVar = {"encoder_outputs": (0,), **NemoDecoderGraph.inputs}
    outputs = NemoDecoderGraph.outputs

    def __init__(self, model: Transducer) -> None:
        super().__init__(model)
        self.decoder = NemoDecoderGraph(model)
        self.joiner = NemoJoinerGraph(model)

    def forward(self, encoder_out: Tensor, tokens: Tensor, lengths: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
        predictor_out, *rest = self.decoder(tokens, lengths, h, c)
        return *self.joiner(encoder_out, predictor_out), *rest

    def example(self, lengths: list[int]) -> tuple[Tensor, ...]:
        return self.joiner.example(lengths)[0], *self.decoder.example(lengths)

    def telling(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return self.joiner.telling(outputs)
