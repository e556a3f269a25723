import pytest

from asr_app.decoding.hypotheses import Token
from asr_app.model.calibration import Calibration
from asr_app.recognition.transcript import Detokenizer, Draft, Transcript, join
from asr_app.text.tokenizer import TokenizerConfig, build_tokenizer
from tests.evaluation.test_scoring import tokenizer_with


def heard(text, tokenizer):
    """A token each second. Each has a probability of a half, and its word goes on after it once in ten times."""
    tokens = [Token(token, frame, None, 0.5, 0.1) for frame, token in enumerate(tokenizer.encode(text))]
    return Draft(Detokenizer(tokenizer, 1.0, Calibration(floor=0))).extend(tokens).transcript(100)


@pytest.mark.parametrize(
    ("text", "starts"),
    [
        ("ab c", {"ab": 1, "c": 4}),
        ("你好，「世界」。", {"你": 1, "好，": 2, "「世": 5, "界」。": 6}),
        ("我用 ok吗", {"我": 1, "用": 2, "ok": 4, "吗": 6}),
        ("น้ำดี มา", {"น้ำ": 1, "ดี": 4, "ม": 7, "า": 8}),
    ],
)
def test_a_script_without_spaces_is_timed_by_character(text, starts):
    found = heard(text, build_tokenizer(TokenizerConfig("char", 99, None), [text]))
    assert (found.text, {word.text: word.start for word in found.words}) == (text, starts)


def test_a_word_is_as_sure_as_its_letters_and_its_ending_whatever_its_punctuation():
    text = "¿ab, c 你好。"
    found = heard(text, build_tokenizer(TokenizerConfig("char", 99, None), [text]))
    assert [word.confidence for word in found.words] == pytest.approx([0.25 * 0.9, 0.5 * 0.9, 0.5, 0.5])


def test_a_character_that_is_spelt_in_bytes_has_the_time_of_its_first():
    found = heard("你好", tokenizer_with(model_type="bpe", byte_fallback=True))
    assert [(word.text, word.start, word.end) for word in found.words] == [("你", 1, 3.4), ("好", 4, 6.4)]


def test_pieces_are_joined_with_a_space_only_where_the_script_has_them():
    assert join([Transcript(text, 0) for text in ("你好。", "", "世界", "ok", "go")]).text == "你好。世界 ok go"


def test_punctuation_takes_no_time():
    text = "¿ab c? - d. 5%"
    found = heard(text, build_tokenizer(TokenizerConfig("char", 99, None), [text]))
    times = {word.text: (word.start, word.end) for word in found.words}
    assert times == {"¿ab": (2, 3.4), "c?": (5, 5.4), "-": (5.4, 5.4), "d.": (10, 10.4), "5%": (13, 14.4)}


def test_an_unknown_piece_is_a_visible_letter_with_its_time():
    found = heard("ёlka ё", build_tokenizer(TokenizerConfig("char", 99, None), ["lka"]))
    assert [(word.text, word.start) for word in found.words] == [("\ufffdlka", 1), ("\ufffd", 6)]
