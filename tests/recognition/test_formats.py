import html
import itertools
import json
import math
import random
from pathlib import Path

import pytest

from asr_app import Transcript, Word
from asr_app.recognition.output.formats import FORMATS
from asr_app.recognition.output.subtitles import cues
from asr_app.text.spacing import units

WORDS = (Word("a<b", 0.5, 0.9, 0.987), Word("é", 0.9, 1.25, 0.5), Word("late", 3659.9996, 3661.04, 1.0))
TRANSCRIPT = Transcript("a<b é late", -1.5, WORDS, (Transcript("other", -2.0),))


def written(format, transcript=TRANSCRIPT):
    return FORMATS[format](Path("calls/my call.wav"), transcript)


def cue_lines(transcript):
    return [cue.splitlines()[2:] for cue in written("srt", transcript).split("\n\n")[:-1]]


def test_subtitles_break_at_a_pause():
    assert written("srt") == "1\n00:00:00,500 --> 00:00:01,250\na<b é\n\n2\n01:01:00,000 --> 01:01:01,040\nlate\n\n"
    assert written("vtt").startswith("WEBVTT\n\n00:00:00.500 --> 00:00:01.250\na&lt;b é\n\n01:01:00.000 -->")


def test_unbroken_speech_makes_short_subtitles_with_every_word():
    words = tuple(Word(f"word{place}", place / 4, (place + 1) / 4, 1.0) for place in range(100))
    lines = [line for cue in cue_lines(Transcript("", 0, words)) for line in cue]
    assert " ".join(lines).split() == [word.text for word in words]
    assert 30 < max(map(len, lines)) <= 42


def test_ctm_has_a_line_for_each_word():
    assert written("ctm").splitlines()[:2] == ["my_call 1 0.50 0.40 a<b 0.99", "my_call 1 0.90 0.35 é 0.50"]


def test_json_is_one_line():
    (line,) = written("json").splitlines()
    assert json.loads(line)["words"][1] == {"text": "é", "start": 0.9, "end": 1.25, "confidence": 0.5}
    assert json.loads(line)["alternatives"] == [{"text": "other", "score": -2.0}]


def test_silence_writes_no_cue():
    silence = Transcript("", 0)
    assert [written(format, silence) for format in ("text", "srt", "vtt", "ctm")] == ["\n", "", "WEBVTT\n\n", ""]


def spoken(*texts, gap=" "):
    return Transcript(gap.join(texts), 0, tuple(Word(text, at / 8, (at + 1) / 8, 1) for at, text in enumerate(texts)))


@pytest.mark.parametrize("markup", ["<b>", "</i>", "-->", "{\\an8}", "{y:i}", "&amp;", "\\N"])
def test_markup_in_a_subtitle_stays_text(markup):
    srt, vtt = (written(format, spoken("a", markup)).splitlines()[-2] for format in ("srt", "vtt"))
    assert markup not in srt
    assert srt.replace("\N{WORD JOINER}", "") == html.unescape(vtt) == f"a {markup}"
    assert not {"<", ">"} & set(vtt)


@pytest.mark.parametrize(("format", "lines"), [("text", 1), ("json", 1), ("ctm", 1), ("srt", 4), ("vtt", 5)])
def test_controls_in_a_name_or_a_word_are_spelt_out(format, lines):
    odd = "a\x1b[2J\x9b\n\n\r\u2028\u202eb"
    text = FORMATS[format](Path(f"{odd}.wav"), spoken(odd)).replace("\N{WORD JOINER}", "")
    assert (len(text.splitlines()), text.replace("\n", "").isprintable()) == (lines, True)
    if format == "json":
        assert (json.loads(text)["audio"], json.loads(text)["text"]) == (f"{odd}.wav", odd)


def test_text_without_spaces_makes_short_subtitles_and_gains_no_space():
    text = "今天天气很好" * 10
    lines = [line for cue in cue_lines(spoken(*text, gap="")) for line in cue]
    assert ("".join(lines), list(map(len, lines))) == (text, [20] * 3)
    mixed = Transcript("我用 iphone打", 0, spoken("我", "用", "iphone", "打").words)
    assert written("vtt", mixed).splitlines()[-2] == mixed.text


def at_a_steady_pace(text):
    """A slash is a short pause."""
    words, time = [], 0.0
    for word in text.split():
        if word != "/":
            words.append(Word(word, time, time + 0.05 * (len(word) + 1), 1))
        time += 0.3 if word == "/" else 0.05 * (len(word) + 1)
    return Transcript(text.replace(" /", ""), 0, tuple(words))


@pytest.mark.parametrize(
    "cues",
    [
        [["It was late."], ["When Mrs. Hale came home from the mill,", "nobody had thought to light the stove."]],
        [["we walked along the river", "to the old wooden bridge"]],
        [
            ["please leave your message after the tone /"],
            ["when you are done hang up /", "or press the pound key for more options"],
        ],
        [["今天天气很好，我们去公园散步吧。"], ["好的。"]],
    ],
)
def test_cues_and_lines_end_with_phrases_and_are_balanced(cues):
    text = " ".join(line for cue in cues for line in cue)
    transcript = at_a_steady_pace(text) if text.isascii() else spoken(*units(text), gap="")
    assert cue_lines(transcript) == [[line.removesuffix(" /") for line in cue] for cue in cues]


def test_any_words_make_cues_that_last_and_keep_their_limits():
    chance = random.Random(0)
    for _ in range(50):
        times = [0.0, *itertools.accumulate(chance.choices([0, 0.1, 0.4, 1.5], k=60))]
        texts = ["x" * chance.randint(1, 12) + chance.choice(["", "", ",", "."]) for _ in times]
        ends = [min(start + 0.4, following) for start, following in itertools.pairwise([*times, math.inf])]
        found = cues(Transcript(" ".join(texts), 0, tuple(map(Word, texts, times, ends, itertools.repeat(1)))))
        assert " ".join(line for cue in found for line in cue.lines) == " ".join(texts)
        assert all(0 < cue.end - cue.start <= 6 and len(cue.lines) <= 2 for cue in found)
        assert max(len(line) for cue in found for line in cue.lines) <= 42


def test_a_very_short_word_stays_long_enough_to_be_read():
    found = cues(Transcript("a b", 0, (Word("a", 1, 1.04, 1), Word("b", 3, 4, 1))))
    assert [(cue.start, cue.end) for cue in found] == [(1, 1.5), (3, 4)]
