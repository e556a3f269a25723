"""The real Parakeet, on the synthetic phrases that the package has."""

import pytest
import torch
from torch.nn import functional as F

from asr_app import Recognizer
from asr_app.audio.files import AudioFile, load_audio
from asr_app.decoding.config import DecodingConfig
from asr_app.decoding.scorers.language import LEAD_INS
from asr_app.errors import UserError
from asr_app.metrics import word_errors
from asr_app.text.normalizer import TextNormalizer

pytestmark = pytest.mark.slow

RATE, PLAIN = 16000, TextNormalizer()
GERMAN, FRENCH = "wir sprechen heute deutsch", "je parle français avec vous"


@pytest.fixture(scope="module")
def recognizer():
    try:
        return Recognizer.load("hf://nvidia/parakeet-tdt-0.6b-v3")
    except UserError as error:
        pytest.skip(str(error))


def voice(code):
    return F.pad(load_audio(AudioFile(LEAD_INS / f"{code}.opus"), RATE), (800, 2400))


def hiss(seconds, level=3e-4):
    return level * torch.randn(round(seconds * RATE))


def test_all_that_is_heard_alone_is_heard_among_pauses_and_other_languages(recognizer):
    german, french = voice("de"), voice("fr")
    parts = [torch.zeros(2 * RATE), german, hiss(9), french, hiss(0.8), german, hiss(0.8), french, hiss(9)]
    (found,) = recognizer.transcribe(torch.cat(parts), RATE)
    assert word_errors([PLAIN(found.text)], [" ".join([GERMAN, FRENCH] * 2)]).deletions == 0
    assert found.words[3].end < 2 + len(german) / RATE + 0.3  # Its full stop takes no time.


def test_background_gives_no_word(recognizer):
    sounds = [hiss(0.19), hiss(0.5, 0.03), torch.cat([hiss(0.1), hiss(0.1, 0.002)]), torch.zeros(RATE)]
    assert [found.text for found in recognizer.transcribe(sounds, RATE)] == [""] * 4


def test_a_language_holds_and_its_lead_in_is_not_written(recognizer):
    listener = recognizer.stream().listener
    russian, french = (Recognizer(listener, DecodingConfig(language=code)) for code in ("ru", "fr"))
    assert PLAIN(french.transcribe(voice("fr"), RATE)[0].text) == FRENCH
    assert not any("a" <= letter <= "z" for letter in PLAIN(russian.transcribe(voice("pl"), RATE)[0].text))


def test_a_language_model_from_plain_text_leaves_its_capitals(recognizer, tmp_path):
    (tmp_path / "text.txt").write_text("wir sind hier\nsie sprechen viel\nheute ist es gut\n")
    guided = Recognizer(recognizer.stream().listener, DecodingConfig("beam", lm=str(tmp_path / "text.txt")))
    assert guided.transcribe(voice("de"), RATE)[0].text == "Wir sprechen heute Deutsch."


def test_it_streams(recognizer):
    stream = recognizer.stream(silence_seconds=1)
    results = [stream.accept(part, RATE) for part in torch.cat([voice("de"), hiss(3), voice("fr")]).split(8000)]
    ended = [each for found in results for each in found.ended]
    assert [PLAIN(each.text) for each in (*ended, stream.finish())] == [GERMAN, FRENCH]


def test_it_is_sure_of_clear_words_and_doubts_what_it_makes_of_speech_played_backwards(recognizer):
    clear, backwards = recognizer.transcribe([voice("de"), voice("de").flip(0)], RATE)
    assert all(0.8 < word.confidence < 0.99 for word in clear.words)
    assert min((word.confidence for word in backwards.words), default=0) < 0.5
