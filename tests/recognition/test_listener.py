"""What lies between a recording and the search: silences, background, and speech that a model passes over."""

import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch

from asr_app import Recognizer
from asr_app.audio.files import load_audio
from asr_app.batching.config import BatchConfig
from asr_app.checkpoint.file import load_checkpoint
from asr_app.corpus.config import DataConfig
from asr_app.corpus.demo import demo_corpus
from asr_app.corpus.splits import load_test_set
from asr_app.decoding.config import DecodingConfig
from asr_app.evaluation.config import WerConfig
from asr_app.evaluation.evaluator import Evaluator
from asr_app.hardware.precision import PRECISIONS
from asr_app.model.traits import ModelTraits
from asr_app.progress import quietly
from asr_app.recognition.listener import Listener
from asr_app.recognition.long_audio.pieces import Cutter
from asr_app.recognition.long_audio.voice import is_background, unheard
from tests.factories import micro_checkpoint
from tests.tones import sentence, speak, written_in_time

CPU, FP32, RATE = torch.device("cpu"), PRECISIONS["32-true"], 16000
LIKE_PARAKEET = ModelTraits(is_styled=True, is_greedy=True, levels=None)


def like_parakeet(checkpoint):
    return Listener(replace(checkpoint, traits=LIKE_PARAKEET), CPU, FP32)


def hiss(seconds, level=0.002):
    return level * torch.randn(round(seconds * RATE))


def spoken(index=0):
    return load_audio(demo_corpus("train")[index].audio, RATE)


@pytest.mark.parametrize("kind", ["greedy", "beam"])
@pytest.mark.parametrize("missed", [0, 1, 2])
def test_speech_that_gave_no_text_is_heard_again_by_itself(tone_model, kind, missed):
    said = [speak(text) for text in ("do re", "mi do re mi", "fa do")]
    edges = np.cumsum([0, *(len(samples) for samples, _ in said)])
    listener = like_parakeet(load_checkpoint(tone_model))
    encode, lengths_heard = listener.model.encode, []

    def deaf_in_company(waveforms, lengths):
        lengths_heard.extend(lengths.tolist())
        if lengths.max() == edges[-1]:
            waveforms[0, edges[missed] : edges[missed + 1]] = hiss(len(said[missed][0]) / RATE)
        return encode(waveforms, lengths)

    listener.model.encode = deaf_in_company
    (found,) = Recognizer(listener, DecodingConfig(kind)).transcribe(np.concatenate([s for s, _ in said]), RATE)
    assert (found.text, lengths_heard[0]) == ("do re mi do re mi fa do", edges[-1])
    assert written_in_time(
        found.words, [edge / RATE + at for edge, (_, starts) in zip(edges, said, strict=False) for at in starts]
    )


def test_only_a_voice_apart_from_the_words_counts_as_unheard():
    voice = spoken()
    seconds = len(voice) / RATE
    ((first, last),) = unheard(torch.cat([voice, hiss(1), voice, hiss(1)]), RATE, [(0, seconds - 0.3)])
    assert seconds + 0.5 < first / RATE < seconds + 1.3
    assert 2 * seconds + 0.7 < last / RATE < 2 * seconds + 1.4
    assert list(unheard(torch.cat([voice, hiss(1), hiss(0.5, 0.1), hiss(1)]), RATE, [(0, seconds - 0.3)])) == []


@pytest.mark.parametrize("silence", [torch.zeros(2 * RATE), hiss(2), hiss(9)], ids=["zeros", "hiss", "long hiss"])
def test_a_model_that_has_heard_every_kind_of_audio_is_spared_long_silences_only(silence):
    cutter, speech = Cutter(LIKE_PARAKEET, RATE), torch.from_numpy(speak("do re")[0])
    pieces = list(cutter([silence, speech, silence, speech, silence]))
    assert len(pieces) == 2
    for (first, samples), start in zip(pieces, (len(silence), 2 * len(silence) + len(speech)), strict=True):
        assert abs(first - start) < 0.4 * RATE
        assert abs(len(samples) - len(speech)) < 0.8 * RATE
    ((first, samples),) = cutter([speech, hiss(0.5), speech])
    assert (first, len(samples)) == (0, 2 * len(speech) + RATE // 2)


def test_a_word_that_is_imagined_in_background_is_not_written_but_a_faint_real_one_is():
    checkpoint = micro_checkpoint()
    checkpoint.weights["joiner.output.bias"][checkpoint.tokenizer.pieces().index("a")] = 99  # It always hears a word.
    recognizer = Recognizer(like_parakeet(checkpoint), DecodingConfig(max_symbols_per_frame=1))
    hum = 0.01 * torch.sin(torch.arange(RATE) * 2 * torch.pi * 300 / RATE) + hiss(1, 1e-4)
    background = [hiss(0.03), hiss(0.19), hum, torch.cat([hiss(0.2), hiss(0.3, 0.008), hiss(0.2)]), hiss(1, 0.05)]
    whisper = torch.cat([hiss(0.2), hiss(0.3, 0.05), hiss(0.2)])
    found = recognizer.transcribe([*background, spoken()[:6000] / 100, whisper], RATE)
    assert [bool(each.text) for each in found] == [False] * 5 + [True] * 2


@pytest.mark.parametrize("noise", [0, 0.5])
def test_faint_speech_is_no_background_even_in_noise(noise):
    for speech in (spoken(index)[:8000] / 100 for index in range(8)):
        assert not is_background(speech + noise * speech.std() * torch.randn_like(speech), RATE)


def test_evaluate_scores_what_transcribe_writes_and_encodes_once_for_many_searches(tone_model, tmp_path):
    said = ["do re", "mi fa mi", sentence(30, 0), "re"]
    recordings = [np.pad(speak(said[0])[0], RATE), speak(said[1])[0] / 1000, speak(said[2])[0], np.zeros(RATE)]
    with (tmp_path / "test.jsonl").open("w") as manifest:
        for number, (text, samples) in enumerate(zip(said, recordings, strict=True)):
            soundfile.write(tmp_path / f"{number}.wav", samples, RATE, "FLOAT")
            print(json.dumps({"audio_filepath": f"{number}.wav", "text": text}), file=manifest)
    corpus, checkpoint = load_test_set(DataConfig(test=str(tmp_path / "test.jsonl"))), load_checkpoint(tone_model)
    model, batching = checkpoint.build_model(torch.float32), BatchConfig(8, 10**6)
    evaluator = Evaluator(checkpoint, CPU, FP32, DecodingConfig(), WerConfig("cpu"), batching, 0, model=model)
    heard = list(evaluator.hear(corpus, quietly))
    model.encode = None
    settings = [{"kind": "beam"}, {"kind": "greedy"}, {"kind": "greedy", "blank_penalty": -99.0}]
    results = evaluator.compare(corpus, heard, [evaluator.listener.search(DecodingConfig(**each)) for each in settings])
    for decoding, result in zip(settings, results, strict=True):
        written = Recognizer.load(tone_model, decoding=decoding).transcribe(recordings, RATE)
        assert [each.hypothesis for each in result.utterances] == [each.text for each in written]
    assert [result.scores.words.errors for result in results] == [1, 1, 36]


def test_the_last_syllable_of_a_word_is_not_taken_for_another():
    times = torch.arange(RATE // 5) / RATE
    syllable = 0.3 * torch.hann_window(len(times)) * torch.sin(2 * torch.pi * 500 * times)
    for pause, count in ((0.15, 0), (0.7, 1)):
        samples = torch.cat([syllable, hiss(pause), syllable, hiss(0.3)])
        assert len(list(unheard(samples, RATE, [(0, 0.16)]))) == count
