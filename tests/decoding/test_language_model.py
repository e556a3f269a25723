import gzip
import itertools
import math
import random

import pytest
import torch

from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.scorers.base import whole_scores
from asr_app.decoding.scorers.language_model import LanguageModel
from asr_app.decoding.scorers.sources import writing_rules
from asr_app.decoding.searches.greedy import greedy_search
from asr_app.errors import UserError
from asr_app.model.traits import ModelTraits
from asr_app.text.language_models import read_language_model
from asr_app.text.ngrams import estimate
from asr_app.text.normalizer import TextNormalizer
from asr_app.text.tokenizer import TokenizerConfig, build_tokenizer
from tests.decoding.test_beam import noise, small

CPU = torch.device("cpu")
TOKENIZER = build_tokenizer(TokenizerConfig("char", 20, None), ["ab cd e"])


def score(ngrams, tokens):
    return float(whole_scores(LanguageModel(ngrams, 1.0, 0.0, CPU), torch.tensor([[tokens]], dtype=torch.int64)))


def random_arpa(dice, order, units=("▁", "a", "b", "c", "d")):
    """Pruned, so that some n-grams lack their next shorter suffix. It does not know "e"."""
    levels = [[(unit,) for unit in ("<unk>", "<s>", "</s>", *units)]]
    while len(levels) < order:
        open_ended = [gram for gram in levels[-1] if gram[-1] not in ("</s>", "<unk>")]
        longer, known = [(*gram, unit) for gram in open_ended for unit in (*units, "</s>")], {*levels[-1]}
        levels.append([gram for gram in longer if dice.random() < (0.6 if gram[1:] in known else 0.03)])
    lines = ["\\data\\", *(f"ngram {n}={len(level)}" for n, level in enumerate(levels, 1))]
    for n, level in enumerate(levels, 1):
        lines += ["", f"\\{n}-grams:"]
        for gram in level:
            backoff = f"\t{dice.uniform(-1, 0.2):.4f}" if n < order and gram[-1] != "</s>" else ""
            lines.append(f"{-dice.uniform(0.7, 3):.4f}\t{' '.join(gram)}{backoff}")
    return "\n".join([*lines, "", "\\end\\", ""])


def read(path):
    return read_language_model(str(path), TOKENIZER, TextNormalizer())


@pytest.mark.parametrize("order", [2, 3, 5])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_scores_equal_kenlms(tmp_path, monkeypatch, order, is_sparse):
    import kenlm

    if is_sparse:
        monkeypatch.setattr("asr_app.decoding.scorers.automaton._FREE_CELLS", 40)
        monkeypatch.setattr("asr_app.decoding.scorers.automaton._CELLS_AN_ARC", 0)
    dice, pieces = random.Random(order), TOKENIZER.pieces()
    (path := tmp_path / "lm.arpa").write_text(random_arpa(dice, order))
    ours, theirs = read(path), kenlm.Model(str(path))
    for tokens in (dice.choices(range(2, len(pieces)), k=dice.randint(0, 12)) for _ in range(40)):
        expected = math.log(10) * theirs.score(" ".join(pieces[token] for token in tokens))
        assert score(ours, tokens) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("order", [1, 2, 4, 9])
def test_an_estimated_model_sums_to_one_in_every_context(real_device, order):
    dice = random.Random(0)
    sentences = [dice.choices([1, 2, 3], [5, 2, 1], k=dice.randint(0, 6)) for _ in range(60)]
    lm = LanguageModel(estimate(sentences, 5, order), 1.0, 0.0, real_device)
    texts = torch.tensor([list(itertools.product([1, 2, 4], repeat=4))], device=real_device)
    states = lm.start(*texts.shape[:2])
    for labels in texts.unbind(2):
        totals = lm.scores(states).exp().sum(2)
        torch.testing.assert_close(totals, torch.ones_like(totals))
        states = lm.advance(states, labels)


def test_plain_text_gives_a_model_that_prefers_it(tmp_path, log):
    (tmp_path / "text.txt.gz").write_bytes(gzip.compress(b"Abc, de!\n\nab cd\nxyz\n" * 3))
    ngrams = read(tmp_path / "text.txt.gz")
    assert score(ngrams, TOKENIZER.encode("abc de")) > score(ngrams, TOKENIZER.encode("cba ed")) + 5
    assert "left out 3 sentences" in log.text


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: ("Made by a tool\n\n" + text).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\t", "  ").encode("utf-16"),
        lambda text: text.replace("▁", "<space>").encode(),
        lambda text: text.replace("▁", "<SPACE>").encode(),
    ],
)
def test_an_arpa_file_reads_as_other_tools_save_it(tmp_path, saved):
    text, tokens = random_arpa(random.Random(0), 3), TOKENIZER.encode("ab cd e")
    (tmp_path / "clean").write_text(text)
    (tmp_path / "saved").write_bytes(saved(text))
    assert score(read(tmp_path / "saved"), tokens) == score(read(tmp_path / "clean"), tokens)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2].rsplit("\n", 1)[0], "is cut short"),
        (lambda text: text.replace("\\end\\", ""), "is cut short"),
        (lambda text: text.replace("ngram 1=8", "ngram 1=9"), "at line 16.*1-grams"),
        (lambda text: text.replace("ngram 1=8", "ngram 1=7"), r"at line 14: \\2-grams: should come"),
        (lambda text: text.replace("\ta a", "\ta q").replace("\tb b", "\tb q"), "'q' is not among its unigrams"),
        (lambda text: text.replace("\n-", "\nnan ", 1), "at line 7"),
        (lambda text: text.replace("\\data\\", "data"), r"begins with \\data"),
        (lambda _: random_arpa(random.Random(0), 2, "abcd"), "no unit for the space"),
        (lambda _: random_arpa(random.Random(0), 2, ("bad", "cab", "a")), "a model of words.*plain text"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, damage, message):
    (tmp_path / "lm").write_text(damage(random_arpa(random.Random(0), 3)))
    with pytest.raises(UserError, match=message):
        read(tmp_path / "lm")


def test_in_greedy_search_it_chooses_the_label_but_never_the_blank():
    model, encoded, lengths = small(vocabulary=5), noise(2, 30), torch.tensor([30, 11])
    model.joiner.predictor_projection.weight.zero_()  # So the labels do not change where the blanks fall.
    config, lm = DecodingConfig("greedy", 1), LanguageModel(estimate([[3] * 9] * 9, 5, 2), 50.0, 0.0, CPU)
    plain, guided = (greedy_search(model, encoded, lengths, config, scorer) for scorer in (None, lm))
    assert guided.token_lists() == [[3] * len(tokens) for tokens in plain.token_lists()] != plain.token_lists()


@pytest.mark.parametrize(
    ("line", "written"),
    [
        ("Ab, Cd?", "Ab, Cd?"),
        ("ab cd", "Ab cd."),
        ("AB CD", "Ab cd."),
        ("ba", "ba"),  # It has no capital B.
        ("Ba; ab", "ba ab"),
    ],
)
def test_text_is_read_in_the_style_that_the_model_writes(line, written):
    tokenizer = build_tokenizer(TokenizerConfig("char", 20, None), ["Aab, Ccd.?"])
    assert writing_rules(ModelTraits(is_styled=True), tokenizer, TextNormalizer())(line) == written
    assert writing_rules(ModelTraits(), tokenizer, TextNormalizer())(line) == TextNormalizer()(line)
