"""Times `word_errors` on 20,000 pairs of 5 to 40 words, from strings, beside kaldialign if it is installed."""

import random

from benchmarking import Benchmark, optional

from asr_app.metrics import word_errors


def main() -> None:
    benchmark, dice = Benchmark(__doc__), random.Random(0)
    words = ["".join(dice.choices("abcdefghijklmnopqrstuvwxyz", k=dice.randint(2, 9))) for _ in range(10000)]
    sentences = [dice.choices(words, k=dice.randint(5, 40)) for _ in range(20000)]
    references = [" ".join(sentence) for sentence in sentences]
    hypotheses = [
        " ".join(
            word if dice.random() > 0.1 else " ".join(dice.choices(words, k=dice.randint(0, 2))) for word in sentence
        )
        for sentence in sentences
    ]
    ours, peers = word_errors(hypotheses, references, benchmark.device), []
    if kaldialign := optional("kaldialign"):

        def kaldi() -> list[int]:
            results = [
                kaldialign.edit_distance(r.split(), h.split()) for r, h in zip(references, hypotheses, strict=True)
            ]
            return [sum(result[kind] for result in results) for kind in ("ins", "del", "sub")]

        if kaldi() != [ours.insertions, ours.deletions, ours.substitutions]:
            raise SystemExit(f"word_errors gives {ours}, but kaldialign gives {kaldi()}")
        peers.append(benchmark.measure("WER", "kaldialign", kaldi))
    benchmark.measure("WER", "asr_app", lambda: word_errors(hypotheses, references, benchmark.device), peers)


if __name__ == "__main__":
    main()
