import gzip
import random
from collections import Counter

import numpy as np
import pytest

from asr_app.errors import UserError
from asr_app.text.language_models import read_language_model
from asr_app.text.ngrams import END, estimate
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import TokenizerConfig, build_tokenizer

SIZE = 6
_DICE = random.Random(0)
SENTENCES = [_DICE.choices(range(1, 5), [8, 4, 2, 1], k=_DICE.randint(0, 9)) for _ in range(300)]
TEXTS = ["the quick brown fox jumps over the lazy dog", "pack my box with five dozen liquor jugs"]


def entries(ngrams):
    """Each n-gram's log-probability and back-off."""
    grams = [()]
    for context, unit in zip(ngrams.contexts, ngrams.units, strict=True):
        grams.append((*grams[context], int(unit)))
    return dict(zip(grams[1:], zip(ngrams.log_probs, ngrams.backoffs, strict=True), strict=True))


def log_prob(table, gram):
    return table[gram][0] if gram in table else table.get(gram[:-1], (0, 0))[1] + log_prob(table, gram[1:])


@pytest.mark.parametrize("most", [10**6, 150, 20])
@pytest.mark.parametrize("at_once", [1 << 21, 100])
def test_the_commonest_ngrams_are_kept_and_every_context_sums_to_one(monkeypatch, most, at_once):
    monkeypatch.setattr("asr_app.text.ngrams._TOKENS_AT_ONCE", at_once)
    table = entries(estimate(SENTENCES, SIZE, 4, most))
    framed = [(SIZE, *sentence, END) for sentence in SENTENCES]
    counts = Counter(s[at : at + n] for s in framed for n in (2, 3, 4) for at in range(len(s) - n + 1))
    floor = counts.most_common()[most][1] if len(counts) > most else 0
    assert {gram for gram in table if len(gram) > 1} == {gram for gram, count in counts.items() if count > floor}
    for context in (gram for gram in table if len(gram) < 4):
        assert sum(np.exp(log_prob(table, (*context, unit))) for unit in range(SIZE)) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_text_shows_progress_and_past_the_limit_is_refused_unread(tmp_path, monkeypatch, pack):
    tokenizer, shown = build_tokenizer(TokenizerConfig("char", 40, None), TEXTS), []
    (tmp_path / "text").write_bytes(pack(b"the fox\n" * 2000))
    read_language_model(str(tmp_path / "text"), tokenizer, TextNormalizer(), lambda *progress: shown.append(progress))
    assert [progress[1:] for progress in shown] == [(8, 16000), (8008, 16000), (20000, 20000)]
    monkeypatch.setattr("asr_app.text.language_models.MAX_TEXT_BYTES", 15999)
    with pytest.raises(UserError, match="over the limit"):
        read_language_model(str(tmp_path / "text"), tokenizer, pytest.fail)


@pytest.mark.parametrize(
    ("kind", "units", "message"),
    [
        ("bpe", [chr(100 + token) for token in range(70)], "over token ids"),
        ("char", [chr(100 + token) for token in range(27)], "over token ids"),
        ("bpe", "|abcdefghijklmnopqrstuvwxyz", "single characters"),
    ],
)
def test_an_arpa_file_of_other_units_is_not_read_as_characters(tmp_path, kind, units, message):
    tokenizer = build_tokenizer(TokenizerConfig(kind, 80, None), TEXTS)
    unigrams = "".join(f"-1.5\t{unit}\n" for unit in ("<unk>", "<s>", "</s>", *units))
    (tmp_path / "lm").write_text(f"\\data\\\nngram 1={len(units) + 3}\n\n\\1-grams:\n{unigrams}\n\\end\\\n")
    with pytest.raises(UserError, match=f"{message}.*plain text"):
        read_language_model(str(tmp_path / "lm"), tokenizer, TextNormalizer())
