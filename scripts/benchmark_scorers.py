"""What a language model of a million n-grams adds to a trained model's beam search, and what 20,000 hotwords cost."""

import argparse
import math
import random
import string
import tempfile
from pathlib import Path

import numpy as np
import torch
from benchmarking import Benchmark

from asr_app.batching.dataset import BatchRequest, unwrap
from asr_app.checkpoint.file import load_checkpoint
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import load_test_set
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.scorers.hotwords import Hotwords
from asr_app.decoding.scorers.sources import weighted_phrases
from asr_app.decoding.search import Search
from asr_app.progress import quietly
from asr_app.text.ngrams import END, NGrams, estimate
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import Tokenizer, TokenizerConfig, build_tokenizer

BATCH = 50


def write_arpa(ngrams: NGrams, tokenizer: Tokenizer, path: Path) -> None:
    units, names, ends = [*tokenizer.pieces(), "<s>", "<unk>"], [""], ngrams.order_ends()
    units[END], units[units.index("<unk>")] = "</s>", "<unused>"
    spans = list(zip([0, *ends], ends, strict=False))
    with path.open("w", encoding="utf-8") as file:
        print("\\data\\", *(f"ngram {n}={b - a}" for n, (a, b) in enumerate(spans, 1)), sep="\n", file=file)
        for order, (first, end) in enumerate(spans, 1):
            print(f"\n\\{order}-grams:", file=file)
            columns = (ngrams.contexts, ngrams.units, ngrams.log_probs / math.log(10), ngrams.backoffs / math.log(10))
            for context, unit, log_prob, backoff in zip(*(each[first:end].tolist() for each in columns), strict=True):
                names.append(f"{names[context]} {units[unit]}".lstrip())
                print(f"{log_prob:.5f}\t{names[-1]}\t{backoff:.5f}", file=file)
        print("\n\\end\\", file=file)


@torch.no_grad()
def language_model(benchmark: Benchmark, folder: Path) -> None:
    checkpoint, device, dice = load_checkpoint(benchmark.options.checkpoint), benchmark.device, random.Random(0)
    model, tokenizer = checkpoint.build_model(torch.float32).to(device), checkpoint.tokenizer
    corpus = load_test_set(DataConfig().with_test_source({"test": benchmark.options.data}), quietly)
    assert corpus is not None
    dataset, order = checkpoint.dataset(corpus, model), np.argsort(corpus.durations)
    batches = [
        unwrap(dataset[BatchRequest(part)]).to(device) for part in np.array_split(order, -(-len(order) // BATCH))
    ]
    encoded = [model.encode(batch.waveforms, batch.waveform_lengths) for batch in batches]
    # The set's own text keeps the hypotheses as long as they are without the model. Random tokens make up its size.
    sentences = [tokenizer.encode(text) for batch in batches for text in batch.texts] * 20
    while len((ngrams := estimate(sentences, len(tokenizer), 6)).units) < 10**6:
        sentences += [dice.choices(range(2, len(tokenizer)), k=30) for _ in range(1000)]
    write_arpa(ngrams, tokenizer, arpa := folder / "lm.arpa")

    def search_with(lm: str | None) -> Search:
        return Search(model, tokenizer, checkpoint.normalizer, DecodingConfig("beam", lm=lm))

    name = f"{len(ngrams.units):,} n-grams"
    benchmark.measure("from an ARPA file", name, lambda: search_with(str(arpa)))
    plain, guided = search_with(None), search_with(str(arpa))
    alone = benchmark.measure("beam 8", "the search alone", lambda: [plain(*batch) for batch in encoded])
    benchmark.measure("beam 8", f"with {name}", lambda: [guided(*batch) for batch in encoded], [alone])


def hotwords(benchmark: Benchmark) -> None:
    dice, letters = random.Random(0), string.ascii_lowercase
    shares = [1 / rank for rank in range(1, len(letters) + 1)]
    words = ["".join(dice.choices(letters, shares, k=dice.randint(3, 10))) for _ in range(40000)]
    tokenizer = build_tokenizer(TokenizerConfig("bpe", 5000, None), words)
    phrases = [" ".join(dice.choices(words, k=dice.randint(1, 3))) for _ in range(20000)]

    def build() -> Hotwords:
        weights = weighted_phrases(phrases, tokenizer, TextNormalizer())
        return Hotwords(weights, tokenizer.piece_bytes(), benchmark.device)

    benchmark.measure("from a list", f"{len(phrases):,} hotwords with {len(tokenizer):,} tokens", build)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("data", help="a manifest or a folder")
    benchmark = Benchmark(__doc__, parser)
    with tempfile.TemporaryDirectory() as folder:
        language_model(benchmark, Path(folder))
    hotwords(benchmark)


if __name__ == "__main__":
    main()
