"""Times the searches.

With a checkpoint, they are beside a frame-by-frame greedy loop and torchaudio's RNNTBeamSearch. All start from the same
encoder outputs, in fp32. The beams are 4 wide, and use no CTC.

With none, they are beside the encoder: `model=medium` with random weights, on noise of LibriSpeech's lengths. The blank
penalty is set so that greedy search writes a token in every fifth frame, as on speech.
"""

import argparse
import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from harness.measuring import LIBRISPEECH_SIZES, Benchmark, Result
from hydra import compose, initialize_config_module
from torch import Tensor, nn
from torchaudio.models import RNNTBeamSearch

from asr_app.batching.config import BatchConfig
from asr_app.batching.dataset import BatchRequest, unwrap
from asr_app.batching.plan import plan_batches
from asr_app.checkpoint.file import load_checkpoint
from asr_app.cli.settings import parse
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import load_test_set
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.searches.beam import beam_search
from asr_app.decoding.searches.greedy import greedy_search
from asr_app.hardware.precision import choose_precision
from asr_app.metrics import word_errors
from asr_app.model.transducer import Transducer
from asr_app.text.tokenizer import BLANK
from asr_app.training.recipe import Recipe

GREEDY = DecodingConfig("greedy", max_symbols_per_frame=10)
BEAM = replace(GREEDY, kind="beam", beam_size=4)
VOCABULARY, TOKENS_A_FRAME = 500, 0.2  # Of the random model.


def plain_greedy(model: Transducer, encoded: Tensor) -> list[int]:
    """One utterance, (T, encoder width), with a joiner call for each frame and each label."""
    predictor, joiner = model.predictor, model.joiner
    output, state = predictor.step(torch.full((1,), BLANK, device=encoded.device), predictor.empty_state(1))
    predictor_out, tokens = joiner.predictor_projection(output), []
    for frame in joiner.encoder_projection(encoded):
        for _ in range(GREEDY.max_symbols_per_frame):
            label = joiner(frame, predictor_out).argmax(1)
            if (token := int(label)) == BLANK:
                break
            tokens.append(token)
            output, state = predictor.step(label, state)
            predictor_out = joiner.predictor_projection(output)
    return tokens


class BlankLast(nn.Module):
    """Our model as torchaudio's. Its search takes the last id as the blank, so every id moves down by one."""

    def __init__(self, model: Transducer) -> None:
        super().__init__()
        self.model, self.vocabulary = model, model.joiner.output.out_features

    def transcribe(self, encoded: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.joiner.encoder_projection(encoded), lengths

    def predict(
        self, tokens: Tensor, lengths: Tensor, state: list[list[Tensor]] | None
    ) -> tuple[Tensor, Tensor, list[list[Tensor]]]:
        before = self.model.predictor.empty_state(len(tokens)) if state is None else state[0][0]
        output, after = self.model.predictor.step((tokens[:, 0] + 1) % self.vocabulary, before)
        return self.model.joiner.predictor_projection(output)[:, None], lengths, [[after]]

    def join(self, frames: Tensor, lengths: Tensor, outputs: Tensor, _: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.model.joiner(frames[:, :, None], outputs[:, None]).roll(-1, 3), lengths, lengths


def beside_peers(benchmark: Benchmark) -> None:
    checkpoint, device = load_checkpoint(benchmark.options.checkpoint), benchmark.device
    source = checkpoint.test_set if benchmark.options.data is None else {"test": benchmark.options.data}
    corpus = load_test_set(DataConfig().with_test_source(source), lambda *_: None)
    if corpus is None:
        raise SystemExit("this run has no test set; give --data")
    model = checkpoint.build_model(torch.float32).to(device)
    dataset = checkpoint.dataset(corpus, model)
    limits = BatchConfig(max_seconds=200, max_cells=10**6)  # As in `evaluate`.
    plan = plan_batches(corpus.durations, np.zeros(len(corpus), dtype=int), limits, model.frame_rate)
    batches = [unwrap(dataset[BatchRequest(indices)]).to(device) for indices in plan]
    encoded = [model.encode(batch.waveforms, batch.waveform_lengths) for batch in batches]
    singles = [row[:length] for rows, lengths in encoded for row, length in zip(rows, lengths.tolist(), strict=True)]
    references = [text for batch in batches for text in batch.texts]
    peer = RNNTBeamSearch(BlankLast(model), len(checkpoint.tokenizer) - 1)

    def torchaudio_beam(frames: Tensor) -> list[int]:
        return [token + 1 for token in peer(frames, torch.tensor(len(frames)), BEAM.beam_size)[0][0][1:]]

    def measure(workload: str, name: str, work: Callable[[], list[list[int]]], *peers: Result) -> tuple[Result, float]:
        rate = 100 * word_errors(list(map(checkpoint.tokenizer.decode, work())), references).rate
        return benchmark.measure(workload, f"{name} (WER {rate:.2f}%)", work, peers), rate

    def ours_greedy() -> list[list[int]]:
        return [tokens for batch in encoded for tokens in greedy_search(model, *batch, GREEDY).token_lists()]

    def ours_beam() -> list[list[int]]:
        return [tokens for batch in encoded for tokens in beam_search(model, *batch, BEAM)[0].token_lists()]

    if ours_greedy() != [plain_greedy(model, frames) for frames in singles]:
        raise SystemExit("batched greedy search differs from the plain loop")
    plain, greedy_rate = measure("greedy", "plain loop", lambda: [plain_greedy(model, frames) for frames in singles])
    measure("greedy", "asr_app", ours_greedy, plain)
    theirs, their_rate = measure("beam 4", "torchaudio", lambda: list(map(torchaudio_beam, singles)))
    if their_rate > greedy_rate + 1:
        raise SystemExit("torchaudio's search is over a point worse than greedy search, so it is no fair baseline")
    measure("beam 4", "asr_app", ours_beam, theirs)


def beside_the_encoder(benchmark: Benchmark) -> None:
    device, count = benchmark.device, benchmark.options.utterances
    with initialize_config_module("asr_app.conf", version_base="1.3"):
        recipe = parse(compose("train", ["experiment=librispeech_100", "data=files"]), Recipe)
    model = Transducer(recipe.model.architecture(), VOCABULARY).to(device).eval()
    samples = torch.tensor([frames * 640 for frames, _ in itertools.islice(itertools.cycle(LIBRISPEECH_SIZES), count)])
    noises = [torch.randn(int(length), device=device) / 10 for length in samples]
    waveforms = torch.nn.utils.rnn.pad_sequence(noises, batch_first=True)
    with choose_precision("auto", device).context(device):
        encoded, lengths = model.encode(waveforms, samples)
        encoded = torch.randn_like(encoded)  # An untrained encoder's frames are all alike.
        config = at_the_pace_of_speech(model, encoded, lengths)
        workload = f"{count} utterances"
        encoder = benchmark.measure(workload, "the encoder alone", lambda: model.encode(waveforms, samples))
        benchmark.measure(workload, "greedy", lambda: greedy_search(model, encoded, lengths, config), [encoder])
        benchmark.measure(workload, "beam 8", lambda: beam_search(model, encoded, lengths, config), [encoder])


def at_the_pace_of_speech(model: Transducer, encoded: Tensor, lengths: Tensor) -> DecodingConfig:
    """Finds the blank penalty by bisection."""
    low, high = -4.0, 4.0
    for _ in range(12):
        config = DecodingConfig("greedy", max_symbols_per_frame=1, blank_penalty=(low + high) / 2)
        share = sum(map(len, greedy_search(model, encoded, lengths, config).token_lists())) / int(lengths.sum())
        if share > TOKENS_A_FRAME:
            high = config.blank_penalty
        else:
            low = config.blank_penalty
    if abs(share - TOKENS_A_FRAME) > 0.02:
        raise SystemExit(f"greedy search writes {share:.2f} tokens a frame, and not {TOKENS_A_FRAME}")
    return config


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("checkpoint", type=Path, nargs="?")
    parser.add_argument("--data", help="with a checkpoint: a manifest or a folder; the default is the run's test set")
    parser.add_argument("--utterances", type=int, default=64, help="with no checkpoint")
    benchmark = Benchmark(__doc__, parser)
    if benchmark.options.checkpoint:
        beside_peers(benchmark)
    else:
        beside_the_encoder(benchmark)


if __name__ == "__main__":
    main()
