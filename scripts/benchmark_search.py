"""Times the searches beside the encoder: `model=medium` with random weights, on noise of LibriSpeech's lengths.

The blank penalty is set so that greedy search writes a token in every fifth frame, as on speech.
"""

import argparse
import itertools
from dataclasses import replace

import torch
from benchmark_step import VOCABULARY, recipe_for
from benchmarking import LIBRISPEECH_SIZES, Benchmark

from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.searches.beam import beam_search
from asr_app.decoding.searches.greedy import greedy_search
from asr_app.hardware.precision import choose_precision
from asr_app.model.transducer import Transducer
from asr_app.text.tokenizer import BLANK

GREEDY = DecodingConfig("greedy", max_symbols_per_frame=1)
TOKENS_A_FRAME = 0.2


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--utterances", type=int, default=64)
    benchmark = Benchmark(__doc__, parser)
    device, count = benchmark.device, benchmark.options.utterances
    model = Transducer(recipe_for("fused").model.architecture(), VOCABULARY).to(device).eval()
    samples = torch.tensor([frames * 640 for frames, _ in itertools.islice(itertools.cycle(LIBRISPEECH_SIZES), count)])
    waveforms = torch.nn.utils.rnn.pad_sequence([torch.randn(int(n)) / 10 for n in samples], batch_first=True).to(
        device
    )
    with choose_precision("auto", device).context(device):
        encoded, lengths = model.encode(waveforms, samples)
        encoded = torch.randn_like(encoded)  # An untrained encoder's frames are all alike.
        low, high = -4.0, 4.0
        for _ in range(12):
            config = replace(GREEDY, blank_penalty=(low + high) / 2)
            share = float((greedy_search(model, encoded, lengths, config).tokens != BLANK).sum() / int(lengths.sum()))
            low, high = (low, config.blank_penalty) if share > TOKENS_A_FRAME else (config.blank_penalty, high)
        if abs(share - TOKENS_A_FRAME) > 0.02:
            raise SystemExit(f"greedy search writes {share:.2f} tokens a frame, and not {TOKENS_A_FRAME}")
        workload = f"{count} utterances"
        encoder = benchmark.measure(workload, "the encoder alone", lambda: model.encode(waveforms, samples))
        benchmark.measure(workload, "greedy", lambda: greedy_search(model, encoded, lengths, config), [encoder])
        benchmark.measure(workload, "beam 8", lambda: beam_search(model, encoded, lengths, config), [encoder])


if __name__ == "__main__":
    main()
