import random

import pytest
import torch

from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.scorers.base import whole_scores
from asr_app.decoding.scorers.hotwords import Hotwords
from asr_app.decoding.scorers.sources import listed_hotwords, weighted_phrases
from asr_app.decoding.search import Search
from asr_app.decoding.searches.beam import beam_search
from asr_app.errors import UserError
from tests.decoding.test_beam import n_best, noise, small
from tests.factories import micro_checkpoint

CPU = torch.device("cpu")


def bonus(hotwords, tokens):
    return pytest.approx(float(whole_scores(hotwords, torch.tensor([[tokens]], dtype=torch.int64))), abs=1e-5)


def earned(phrases, text):
    """The characters of every occurrence as whole words, overlapping ones too."""
    padded = f" {text} "
    return sum(len(p) * padded.startswith(f" {p} ", start) for p in phrases for start in range(len(padded)))


def test_only_whole_phrases_earn_however_they_are_spelt():
    dice, pieces = random.Random(0), [b"", b" ", b"a", b"b", b" a", b"ab", b"b ", "é".encode()]
    paid = 0
    for _ in range(60):
        phrases = dice.sample(["a", "ab", "a a", "a ab", "ab a b", "b", "aé", "abab"], 3)
        hotwords = Hotwords({phrase: 0.5 * len(phrase) for phrase in phrases}, pieces, CPU)
        for tokens in (dice.choices(range(1, len(pieces)), k=dice.randint(0, 9)) for _ in range(20)):
            expected = 0.5 * earned(phrases, b"".join(pieces[token] for token in tokens).decode())
            assert bonus(hotwords, tokens) == expected
            paid += expected > 0
    assert paid > 100


def test_a_script_without_spaces_matches_inside_a_sentence_and_through_byte_pieces():
    pieces = [b"", "東".encode(), "都".encode(), *(bytes([byte]) for byte in "京".encode())]
    hotwords = Hotwords({"東京": 2.0}, pieces, CPU)
    assert [bonus(hotwords, tokens) for tokens in ([2, 1, 3, 4, 5, 2], [1, 3, 4], [1, 2])] == [2, 0, 0]


def test_a_wide_beam_adds_exactly_the_bonus():
    model, encoded, pieces = small(), noise(1, 4), [b"", b" a", b"b"]
    arguments = (model, encoded, torch.tensor([4]), DecodingConfig("beam", 1, beam_size=64))
    plain, boosted = (n_best(beam_search(*arguments, words)) for words in ([], [Hotwords({"ab": 4.0}, pieces, CPU)]))
    texts = {tokens: b"".join(pieces[token] for token in tokens).decode() for tokens in plain}
    assert boosted == pytest.approx({tokens: plain[tokens] + 2 * earned(["ab"], texts[tokens]) for tokens in plain})


def test_sparse_tables_pay_what_full_ones_do(monkeypatch):
    monkeypatch.setattr("asr_app.decoding.scorers.automaton._FREE_CELLS", 64)
    monkeypatch.setattr("asr_app.decoding.scorers.automaton._CELLS_AN_ARC", 0)
    test_only_whole_phrases_earn_however_they_are_spelt()


@pytest.mark.parametrize(
    "saved",
    [
        b"ab ba :2.5\ncab\n",
        b"\xef\xbb\xbfPhrase,Weight\r\nAB BA,2.5\r\n,\r\nCab,\r\n",
        b'# mine\nname,weight\n"ab, ba","2.5"\n"cab","1"\n',
        b"ab ba;2,5\n\ncab;1\n",
        b'"ab ba"\t2.5\ncab',
        "ab ba: 2.5\ncab\n".encode("utf-16"),
    ],
)
def test_a_file_of_hotwords_reads_as_people_save_it(tmp_path, saved):
    (tmp_path / "words.txt").write_bytes(saved)
    checkpoint, listed = micro_checkpoint(), listed_hotwords(str(tmp_path / "words.txt"))
    assert weighted_phrases(listed, checkpoint.tokenizer, checkpoint.normalizer) == {"ab ba": 2.5, "cab": 1.0}


@pytest.mark.parametrize("line", ["ab, ba, cab", '["ab", "ba"]', "ab\tba\t2", "ab; ba"])
def test_a_line_that_may_be_several_hotwords_is_refused(tmp_path, line):
    (tmp_path / "words.txt").write_text(line)
    with pytest.raises(UserError, match="one hotword or several"):
        listed_hotwords(str(tmp_path / "words.txt"))


def test_stored_weights_go_only_where_they_were_chosen():
    stored = {"lm": "stored", "lm_weight": 0.0, "ctc_weight": 0.7}
    assert [DecodingConfig.changed(stored, {"lm": lm}).lm_weight for lm in (None, "mine.txt")] == [0, 0.3]
    greedy = (DecodingConfig.changed(stored, {"kind": "greedy"}, keeps_head) for keeps_head in (False, True))
    assert [config.ctc_weight for config in greedy] == [None, 0.7]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hotwords": ["xyz"]}, "'xyz' cannot be spelt"),
        ({"hotwords": ["?"]}, "is empty once it is normalised"),
        ({"hotwords": "ab"}, "must be a list of strings"),
        ({"hotwords": ["ab"], "kind": "greedy"}, "use decoding=beam"),
        ({"ctc_weight": 0.3}, "needs a CTC head"),
        ({"hotwords": ["ab :0"]}, "must have a positive weight"),
        ({"beam_size": 10**9}, "at most 4096"),
        ({"lm": "train"}, "is for training"),
        ({"lm": "stored"}, "has no language model"),
        ({"beam": 3}, "a decoding key is 'beam'"),
    ],
)
def test_a_search_that_cannot_be_made_says_why(changes, message):
    checkpoint = micro_checkpoint("loss.ctc_weight=0")
    model = checkpoint.build_model(torch.float32)
    with pytest.raises(UserError, match=message):
        Search(model, checkpoint.tokenizer, checkpoint.normalizer, DecodingConfig.changed(checkpoint.decoding, changes))
