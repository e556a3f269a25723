"""The stream of a model that looks ahead."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from asr_app import Recognizer, Transcript, Word
from asr_app.checkpoint.file import load_checkpoint
from asr_app.decoding.config import DecodingConfig
from asr_app.recognition.long_audio.pieces import Cutter
from asr_app.recognition.streaming import passes
from tests.recognition.test_listener import hiss, like_parakeet
from tests.recognition.test_stream import held_by, pieces
from tests.tones import sentence, speak, written_in_time

RATE = 16000


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A pass takes `clock.cost` seconds."""
    clock, ticks = SimpleNamespace(cost=0), itertools.count()
    monkeypatch.setattr(passes, "time", SimpleNamespace(perf_counter=lambda: clock.cost * next(ticks)))
    return clock


@pytest.fixture(scope="module")
def recognizer(tone_model):
    return Recognizer.load(tone_model, decoding="greedy")


def followed(stream, parts):
    """Its utterances, and how many words were final before their utterance ended. None of those may have changed."""
    utterances, final, early = [], [], 0
    for found in itertools.chain((stream.accept(part, RATE) for part in parts), (stream.finish() for _ in "1")):
        assert [word.text for word in (*found.ended, found)[0].words[: len(final)]] == final
        early += len(final) * bool(found.ended)
        utterances += found.ended
        before, final = final, [word.text for word in found.words[: len(found.words) - found.pending_words]]
    assert found.pending_words == 0
    return [*utterances, found], early + len(before)


@pytest.mark.parametrize(("decoding", "most"), [("greedy", 3000), ("greedy", 10**6), ({"ctc_weight": 0.3}, 90000)])
def test_with_no_endpoints_the_final_text_is_the_offline_one(tone_model, decoding, most):
    recognizer, said = Recognizer.load(tone_model, decoding=decoding), sentence(24, 4)
    samples = speak(said)[0]
    (found,), early = followed(recognizer.stream(), pieces(samples, most))
    (offline,) = recognizer.transcribe(samples, RATE)
    assert (found.text, found.score) == (said, pytest.approx(offline.score, abs=1e-3))
    assert [word.start for word in found.words] == [word.start for word in offline.words]
    assert early >= 16 or most > 3000


@pytest.mark.parametrize(("most", "cost"), [(3000, 0), (10**6, 0), (3000, 0.5), (30000, 0.5)])
def test_silence_ends_an_utterance_and_times_go_on(recognizer, clock, most, cost):
    clock.cost = cost
    said, pause = ["do re", "fa", sentence(12, 1), "re fa"], np.random.default_rng(0).normal(0, 0.002, 20000)
    parts, starts = [pause] * 5, []
    for samples, times in map(speak, said):
        starts += [sum(map(len, parts)) / RATE + time for time in times]
        parts += [samples, pause]
    utterances, _ = followed(recognizer.stream(silence_seconds=1), pieces(np.concatenate(parts[:-1]), most))
    assert [each.text for each in utterances] == said
    assert written_in_time([word for each in utterances for word in each.words], starts)


@pytest.mark.parametrize(("seconds", "most"), [(1.7, 3000), (1.7, 10**6), (5, 3000)])
def test_length_ends_an_utterance_between_two_words(recognizer, seconds, most):
    said = sentence(24, 3)
    utterances, _ = followed(recognizer.stream(max_seconds=seconds), pieces(speak(said)[0], most))
    assert " ".join(each.text for each in utterances).split() == said.split()
    assert max(each.words[-1].start - each.words[0].start for each in utterances if each.words) < seconds


def test_a_slow_machine_gives_a_pass_before_it_decodes_the_utterance_that_it_ends(tone_model, clock):
    recognizer, said, calls = Recognizer.load(tone_model, decoding="greedy"), sentence(24, 3), []
    recognizer.listener.model.encoder.register_forward_pre_hook(lambda *_: calls.append(None))

    def counted(parts):
        for part in parts:
            calls.clear()
            yield part
            counts.append(len(calls))

    most = []
    for clock.cost in (0, 0.5):
        counts = []
        utterances, _ = followed(recognizer.stream(max_seconds=3), counted(pieces(speak(said)[0], 3000)))
        assert " ".join(each.text for each in utterances).split() == said.split()
        most.append(max(counts))
    assert most == [2, 1]


@pytest.mark.parametrize(("first", "last"), [(0, 2.2), (2.2, 5)], ids=["the start", "the end"])
def test_speech_that_passes_miss_is_no_silence_and_no_word_after_it_is_final_too_soon(tone_model, first, last):
    listener, said = like_parakeet(load_checkpoint(tone_model)), sentence(16, 5)
    (samples, starts), encode = speak(said), listener.model.encode
    first, last = (round(RATE * max(min(starts, key=lambda start: abs(start - at)) - 0.1, 0)) for at in (first, last))

    def deaf_in_company(waveforms, lengths):
        for row, length in zip(waveforms, lengths.tolist(), strict=True):
            if row[:100].equal(torch.from_numpy(samples[:100])) and 3.5 * RATE < length < 6.5 * RATE:
                row[first : min(last, length)] = hiss(9)[first : min(last, length)]
        return encode(waveforms, lengths)

    listener.model.encode = deaf_in_company
    stream = Recognizer(listener, DecodingConfig("greedy")).stream(silence_seconds=1)
    assert [each.text for each in followed(stream, pieces(samples, 3000))[0]] == [said]


def punctuating(tone_model, mark):
    """A model like Parakeet, which writes this mark after each "fa"."""
    listener = like_parakeet(load_checkpoint(tone_model))
    read, listener.starts = listener.read, []

    def marked(batch, search):
        listener.starts += [heard.piece.first / RATE for heard in batch]
        words = (found.words for found in read(batch, search))
        return [
            passes._of_words(tuple(replace(w, text=w.text.replace("fa", f"fa{mark}")) for w in own)) for own in words
        ]

    listener.read = marked
    return Recognizer(listener, DecodingConfig("greedy"))


def test_on_a_slow_machine_a_pass_of_a_model_that_writes_sentences_starts_only_after_a_clause(tone_model, clock):
    said, recognizer, clock.cost = "do re mi do fa " + "re mi do " * 6, punctuating(tone_model, ","), 1.2
    samples, starts = speak(said)
    (found,), _ = followed(recognizer.stream(), pieces(samples, 3000))
    assert found.text == said.strip().replace("fa", "fa,")
    later = set(recognizer.listener.starts) - {0}
    assert later
    assert all(starts[4] < start < starts[5] + 0.1 for start in later)


@pytest.mark.parametrize(("mark", "words"), [(".", 9), (",", 13)])
def test_an_utterance_that_nears_its_greatest_length_ends_with_a_sentence_or_later_a_clause(tone_model, mark, words):
    said = "do fa re mi do re mi do fa re mi do fa re mi do re mi do"
    utterances, _ = followed(punctuating(tone_model, mark).stream(max_seconds=7.5), pieces(speak(said)[0], 3000))
    assert [len(each.words) for each in utterances] == [words, 19 - words]


def test_it_takes_hotwords(tone_model):
    recognizer = Recognizer.load(tone_model, decoding={"hotword_bonus": 3.0})
    either = (speak("do re fa")[0] + speak("do mi fa")[0]) / 2
    for phrase in ("do re fa", "do mi fa"):
        assert followed(recognizer.stream([phrase]), [either])[0][0].text == phrase


@pytest.mark.parametrize("text", ["", sentence(5, 0)])
def test_memory_stays_flat(recognizer, text):
    stream, sizes = recognizer.stream(silence_seconds=0.8, max_seconds=2), []
    samples = np.concatenate([speak(text)[0], np.random.default_rng(0).normal(0, 0.002, 64000)])[:64000]
    for _ in range(10):
        stream.accept(samples, RATE)
        sizes.append(held_by(stream, [*vars(recognizer).values(), *vars(stream.listener).values()]))
    assert max(sizes[5:]) < 1.1 * max(sizes[:5])


@pytest.mark.parametrize(("cost", "count"), [(0, 8), (2.4, 3)])
def test_a_slow_model_takes_fewer_passes_and_so_keeps_up(recognizer, clock, cost, count):
    clock.cost, stream = cost, recognizer.stream()
    texts = {stream.accept(part, RATE).text for part in np.split(speak(sentence(20, 0))[0][: 8 * RATE], 16)}
    assert len(texts - {""}) == count


def test_a_slow_machine_hears_only_the_end_of_a_long_utterance_again_and_loses_no_word(tone_model, clock):
    recognizer, said, lengths = Recognizer.load(tone_model, decoding="greedy"), sentence(22, 2), []
    recognizer.listener.cutter = Cutter(replace(recognizer.listener.model.traits, longest_seconds=30), RATE)
    recognizer.listener.model.encoder.register_forward_pre_hook(lambda _, given: lengths.append(given[0].shape[1]))
    (samples, starts), longest = speak(said), []
    for clock.cost in (0, 1.2):
        (found,), _ = followed(recognizer.stream(), pieces(samples, 3000))
        assert found.text == said
        assert written_in_time(found.words, starts)
        longest.append(max(lengths[-2:]) / RATE)
    assert longest[1] < 8 < longest[0]


@pytest.mark.parametrize(
    ("again", "kept"),
    [
        ("a B, c d", "a b c d"),
        ("a c d", "a b c d"),
        ("a x b c", "a b c"),
        ("ab c d", "a b c d"),
        ("a x B. d", "a b d"),
    ],
)
def test_final_words_stay_when_a_pass_changes_its_mind(again, kept):
    def words(text):
        starts = {"a": 0, "x": 0.5, "b": 1.5 if "B." in text else 1, "c": 2, "d": 3}
        return tuple(Word(word, starts[word[0].lower()], starts[word[0].lower()] + 0.4, 1) for word in text.split())

    assert passes._starting_with(words("a b"), Transcript(again, 0, words(again))).text == kept
