"""The files that each client reads."""

import json
import zlib
from dataclasses import dataclass, field

from torch import Tensor

from asr_app.checkpoint.file import Checkpoint
from asr_app.deployment.conformer_graphs import ChunkGraph, DecoderGraph, EncoderGraph, JoinerGraph
from asr_app.deployment.graph import MARK, WEIGHTS_SUFFIX, Graph
from asr_app.deployment.nemo_graphs import (
    NemoDecoderGraph,
    NemoDecoderJoinerGraph,
    NemoEncoderGraph,
    NemoJoinerGraph,
    has_nemos_parts,
)
from asr_app.deployment.token_lists import hotword_vocabulary, token_list
from asr_app.pretrained.parakeet_writer import settings_files

HOTWORD_VOCABULARY = "bpe.vocab"


@dataclass(frozen=True)
class Files:
    """What an export is made of. The client cannot load it without the last of the `texts`."""

    signed: str  # The file by whose `mark` an export knows its earlier self.
    mark: str
    texts: dict[str, str]
    graphs: dict[str, type[Graph]] = field(default_factory=dict)
    safetensors: str | None = None
    twins: tuple[str, ...] = ()  # The graphs of the other precision, which share the `texts` if they are there.

    def names(self) -> list[str]:
        """All that there may be, with the signed one first."""
        weights = [name + WEIGHTS_SUFFIX for name in self.graphs]
        return list(dict.fromkeys([self.signed, *self.graphs, *weights, *self.texts]))


def files_for(target: str, checkpoint: Checkpoint, streaming: bool, int8: bool) -> Files:
    if target == "sherpa-onnx":
        return _for_sherpa_onnx(checkpoint, streaming)
    if target == "onnx-asr":
        return _for_onnx_asr(checkpoint, int8)
    texts = settings_files(checkpoint.model, checkpoint.tokenizer, checkpoint.decoding["max_symbols_per_frame"])
    # Not in config.json, whose keys would pass on to a model that someone trains from this one.
    return Files("model.safetensors", "asr_app's export", texts, safetensors="model.safetensors")


def _for_sherpa_onnx(checkpoint: Checkpoint, streaming: bool) -> Files:
    is_nemo = has_nemos_parts(checkpoint.model)
    kinds: list[type[Graph]] = [ChunkGraph if streaming else EncoderGraph, DecoderGraph, JoinerGraph]
    if is_nemo:
        kinds = [NemoEncoderGraph, NemoDecoderGraph, NemoJoinerGraph]
    texts = {
        HOTWORD_VOCABULARY: hotword_vocabulary(checkpoint.tokenizer),
        "tokens.txt": token_list(checkpoint.tokenizer, blank_last=is_nemo),
    }
    graphs = dict(zip(("encoder.onnx", "decoder.onnx", "joiner.onnx"), kinds, strict=True))
    return Files("encoder.onnx", MARK, texts, graphs)


def _for_onnx_asr(checkpoint: Checkpoint, int8: bool) -> Files:
    sizes = checkpoint.model.encoder_settings["config"]
    config = {
        "model_type": "nemo-conformer-tdt" if checkpoint.model.durations else "nemo-conformer-rnnt",
        "features_size": sizes["num_mel_bins"],
        "subsampling_factor": sizes["subsampling_factor"],
        "max_tokens_per_step": checkpoint.decoding["max_symbols_per_frame"],
        "made_by": "asr_app's export",
        "weights_crc32": _checksum(checkpoint.weights),  # So the graphs of both precisions are of one model.
    }
    texts = {
        "config.json": json.dumps(config, indent=2) + "\n",
        "vocab.txt": token_list(checkpoint.tokenizer, blank_last=True),
    }
    kinds = {"encoder-model": NemoEncoderGraph, "decoder_joint-model": NemoDecoderJoinerGraph}
    own, other = (".int8.onnx", ".onnx") if int8 else (".onnx", ".int8.onnx")
    graphs: dict[str, type[Graph]] = {name + own: kind for name, kind in kinds.items()}
    return Files("config.json", config["made_by"], texts, graphs, twins=tuple(name + other for name in kinds))


def _checksum(weights: dict[str, Tensor]) -> int:
    total = 0
    for name in sorted(weights):
        total = zlib.crc32(weights[name].contiguous().numpy().data, total)
    return total
