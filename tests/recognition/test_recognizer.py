import io
import pickle
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch

from asr_app import Recognizer, Transcript, TranscriptionError
from asr_app.audio.files import load_audio
from asr_app.audio.levels import Levels, loudness
from asr_app.checkpoint.file import load_checkpoint, save_checkpoint
from asr_app.corpus.demo import demo_corpus
from asr_app.errors import UserError
from asr_app.model.traits import ModelTraits
from asr_app.recognition.long_audio.pieces import Cutter
from asr_app.recognition.long_audio.silence import sounds
from asr_app.recognition.transcript import join
from tests.audio.media import encode
from tests.tones import sentence, speak, written_in_time

TEXT = "do mi fa re"


@pytest.fixture(scope="module")
def recognizer(tone_model):
    return Recognizer.load(tone_model)


def texts(transcripts):
    return [transcript.text for transcript in transcripts]


@pytest.mark.parametrize("decoding", ["greedy", "beam", {"ctc_weight": 0}])
def test_every_repeat_of_a_word_is_written(real_device, tone_model, decoding):
    said = [" ".join(["do", *[word] * count, "fa"]) for word in ("re", "mi") for count in (2, 3, 4)]
    recognizer = Recognizer.load(tone_model, real_device, decoding=decoding)
    assert texts(recognizer.transcribe([speak(text)[0] for text in said], 16000)) == said


@pytest.mark.parametrize("precision", ["16-true", "bf16-true", "16-mixed", "bf16-mixed", "64-true"])
def test_any_precision_gives_the_text(real_device, tone_model, precision):
    assert texts(Recognizer.load(tone_model, real_device, precision).transcribe(speak(TEXT)[0], 16000)) == [TEXT]


def test_words_have_times_and_confidences_and_the_beam_gives_alternatives(recognizer):
    samples, starts = speak(TEXT)
    (found,) = recognizer.transcribe(samples, 16000)
    assert [word.text for word in found.words] == TEXT.split()
    assert written_in_time(found.words, starts)
    edges = [edge for word in found.words for edge in (word.start, word.end)]
    assert edges == sorted(edges)
    assert edges[-1] <= len(samples) / 16000
    assert all(0.5 < word.confidence <= 1 for word in found.words)
    scores = [found.score, *(other.score for other in found.alternatives)]
    assert scores == sorted(scores, reverse=True)
    assert len(set(texts([found, *found.alternatives]))) == len(scores) > 1


def test_files_folders_and_arrays_of_any_layout_agree(recognizer, tmp_path):
    samples = speak(TEXT)[0]
    (tmp_path / "deep").mkdir()
    soundfile.write(tmp_path / "a.flac", samples, 16000)
    soundfile.write(tmp_path / "deep" / "b.WAV", np.stack([speak(TEXT, 44100)[0]] * 2, 1), 44100)
    (tmp_path / "notes.txt").write_text("not audio")
    arrays = [samples.astype(float), (samples * 32767).astype(np.int16), np.stack([samples] * 2), samples[:, None]]
    inputs = [tmp_path, str(tmp_path / "a.flac"), *arrays, torch.from_numpy(samples)[None]]
    assert texts(recognizer.transcribe(iter(inputs), 16000)) == [TEXT] * 8
    assert [found.audio for found in recognizer.transcribe(tmp_path)] == [tmp_path / "a.flac", tmp_path / "deep/b.WAV"]
    assert texts(recognizer.transcribe(speak(TEXT, 22050)[0], 22050)) == [TEXT]


def test_no_samples_and_a_few_give_no_words(recognizer):
    assert texts(recognizer.transcribe([np.zeros(0), speak("")[0][:100], speak("")[0]], 16000)) == ["", "", ""]
    assert recognizer.transcribe([]) == []


def test_a_bad_input_is_named_and_the_rest_are_done(recognizer, tmp_path):
    samples = speak(TEXT)[0]
    soundfile.write(tmp_path / "cut.wav", samples, 16000)
    (tmp_path / "cut.wav").write_bytes((tmp_path / "cut.wav").read_bytes()[:9000])
    (tmp_path / "empty").mkdir()
    bad = [tmp_path / "gone.wav", tmp_path / "cut.wav", samples * np.nan, samples.astype(int), np.zeros((3, 900))]
    with pytest.raises(TranscriptionError, match=r"input 1: .*gone.wav does not exist") as caught:
        recognizer.transcribe([samples, *bad, samples * 32768, tmp_path / "empty", samples], 16000)
    first, *errors, last = pickle.loads(pickle.dumps(caught.value)).results
    assert texts([first, last]) == [TEXT, TEXT]
    causes = ["does not exist", "cut short", "not finite", "not int64", "batch as a list", "by 32768", "holds no audio"]
    assert [cause for cause, error in zip(causes, errors, strict=True) if cause not in str(error)] == []


@pytest.mark.parametrize(("rate", "message"), [(None, "give sample_rate"), (16, "sample_rate must be")])
def test_an_array_needs_its_rate(recognizer, rate, message):
    with pytest.raises(UserError, match=message):
        recognizer.transcribe(np.zeros(100), rate)


def test_a_hotword_wins_a_close_call_and_leaves_other_calls_alone(tone_model):
    recognizer = Recognizer.load(tone_model, decoding={"hotword_bonus": 3.0})
    either = (speak("do re fa")[0] + speak("do mi fa")[0]) / 2
    before = recognizer.transcribe(either, 16000)
    for phrase in ("do re fa", "do mi fa"):
        assert texts(recognizer.transcribe(either, 16000, hotwords=[phrase.upper()])) == [phrase]
    assert recognizer.transcribe(either, 16000) == before
    plain, boosted = (recognizer.transcribe(speak(TEXT)[0], 16000, words)[0].score for words in ((), ["mi"]))
    assert boosted - plain == pytest.approx(3 * 0.4 * len("mi"), abs=0.1)


@pytest.mark.parametrize("run", ["tone_model", "streaming_tone_model"])
def test_a_long_recording_loses_and_doubles_no_word(request, run, tmp_path):
    said = sentence(140, 1)  # More than a batch holds, and than is heard whole.
    samples, starts = speak(said)
    soundfile.write(tmp_path / "long.wav", samples, 16000)
    short = speak(TEXT)[0]
    found = Recognizer.load(request.getfixturevalue(run), batch_seconds=30).transcribe(
        [short, tmp_path / "long.wav", short], 16000
    )
    assert texts(found) == [TEXT, said, TEXT]
    assert written_in_time(found[1].words, starts)


def test_pieces_cover_a_recording_without_pauses_exactly_once():
    samples = torch.randn(90001) * (2 + torch.sin(torch.arange(90001) / 300))
    starts, pieces = zip(*Cutter(ModelTraits(longest_seconds=4), 8000)(samples.split(7001)), strict=True)
    assert torch.equal(torch.cat(pieces), samples)
    assert max(map(len, pieces)) <= 32000
    assert list(starts) == np.cumsum([0, *map(len, pieces[:-1])]).tolist()


@pytest.mark.parametrize("level", [0, 0.002])
def test_long_silences_are_left_out_and_times_still_count_them(recognizer, level):
    (samples, starts), silence = speak(TEXT), np.random.default_rng(1).normal(0, level, 9 * 16000)
    found, nothing = recognizer.transcribe([np.concatenate([silence, samples] * 2 + [silence]), silence], 16000)
    assert (found.text, nothing.text, nothing.score) == (f"{TEXT} {TEXT}", "", 0)
    assert written_in_time(found.words, [at + start for at in (9, 18 + len(samples) / 16000) for start in starts])


@pytest.mark.parametrize(("gain", "noise"), [(1, 0), (0.001, 0), (1, 0.01), (1, 0.5), (1, 1)])
def test_quiet_or_noisy_speech_is_not_taken_for_silence(gain, noise):
    speech = torch.cat([load_audio(demo_corpus("test")[index].audio, 16000) for index in range(8)])
    heard = gain * speech + noise * speech.std() * torch.randn_like(speech)
    assert sounds(heard, 16000) == [(0, len(speech))]


@pytest.mark.parametrize("slope", [0, 0.5, 1])
def test_steady_noise_of_any_colour_is_silence(slope):
    spectrum = torch.fft.rfft(torch.randn(80000)) / torch.arange(40001).clamp(min=50) ** slope
    assert sounds(torch.fft.irfft(spectrum) + 0.1 * torch.sin(torch.arange(80000) / 50), 16000) == []


@pytest.mark.parametrize("zeros", [400, 4800, 16001])
def test_added_zeros_are_cut_off_to_the_sample_unless_the_model_knows_them(zeros):
    samples = torch.from_numpy(speak(TEXT)[0])
    padded = torch.nn.functional.pad(samples, (zeros, zeros))
    assert sounds(padded, 16000) == [(zeros, zeros + len(samples))]
    assert sounds(padded, 16000, keep_zeros=True)[0][0] < zeros


def test_zeros_in_place_of_a_pause_stay_and_become_faint_noise():
    speech = torch.from_numpy(speak(TEXT)[0])
    gated = (
        (frames := speech[: len(speech) // 800 * 800].view(-1, 800)).mul(frames.std(1, keepdim=True) > 0.05).flatten()
    )
    assert sounds(gated, 16000) == [(0, len(gated))]
    added = Levels().imposed_on(gated, 16000) - gated
    assert torch.equal(added != 0, gated == 0)
    assert added.abs().max() < 0.05 * loudness(gated, 16000)
    assert torch.equal(Levels.of([(gated, 16000)]).imposed_on(gated, 16000), gated)


def test_quiet_speech_is_raised_to_the_level_that_the_model_was_trained_at(tone_model, tmp_path):
    samples, stored = speak(TEXT)[0], load_checkpoint(tone_model)
    save_checkpoint(
        replace(stored, traits=replace(stored.traits, levels=Levels.of([(torch.from_numpy(samples), 16000)]))),
        tmp_path / "a.ckpt",
    )
    clean, quiet = Recognizer.load(tmp_path / "a.ckpt").transcribe([samples, samples / 1000], 16000)
    assert (quiet.text, quiet.score) == (TEXT, pytest.approx(clean.score, abs=1e-3))
    faint = torch.from_numpy(samples / 1000)
    assert torch.equal(Levels.of([(faint, 16000)]).imposed_on(faint, 16000), faint)


def test_a_long_recording_is_cut_in_its_longest_pause():
    words = [torch.randn(4000) if place % 2 else 0.001 * torch.randn(1600) for place in range(20)]
    words[6] = 0.001 * torch.randn(3200)
    starts = [start / 8000 for start, _ in Cutter(ModelTraits(longest_seconds=5), 8000)([torch.cat(words)])]
    assert starts == [0, pytest.approx((3 * 5600 + 1600) / 8000, abs=0.02)]


def test_stereo_in_opposite_phase_is_heard(recognizer, tmp_path):
    stereo = speak(TEXT)[0][:, None] * np.array([1, -1])
    soundfile.write(tmp_path / "a.wav", stereo, 16000)
    assert texts(recognizer.transcribe([tmp_path / "a.wav", stereo], 16000)) == [TEXT, TEXT]


def test_bytes_and_open_files_are_transcribed_as_a_web_handler_holds_them(recognizer, tmp_path):
    path = encode(tmp_path / "a.m4a", speak(TEXT)[0], "alac")  # Its index comes last.
    data, behind = path.read_bytes(), io.BytesIO(b"skip" + path.read_bytes())
    behind.seek(4)
    with path.open("rb") as file:
        given = [data, bytearray(data), memoryview(data), file, behind, SimpleNamespace(read=io.BytesIO(data).read)]
        assert texts(recognizer.transcribe(given)) == [TEXT] * 6
        assert not file.closed
    assert [texts(recognizer.transcribe(one)) for one in (data, io.BytesIO(data))] == [[TEXT]] * 2


def test_a_bad_upload_is_named_with_its_remedy(recognizer):
    async def read():
        return b""

    spent, closed = io.BytesIO(b"x"), io.BytesIO()
    spent.read(), closed.close()
    with pytest.raises(TranscriptionError) as caught:
        recognizer.transcribe([b"", b"no audio", spent, closed, io.StringIO("x"), SimpleNamespace(read=read)])
    causes = ["is empty", "cannot be decoded", "seek(0)", "closed file", "'rb'", "await"]
    assert [cause for cause, error in zip(causes, caught.value.results, strict=True) if cause not in str(error)] == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"beam_size": "4"}, "must be a whole number"),
        ({"beam": 4}, "choose one of"),
        ({"lm_weight": 0.5}, "lm_weight has no effect without a language model"),
        ({"lm_bonus": 2}, "lm_bonus has no effect without a language model"),
        ({"kind": "greedy", "beam_size": 4}, "beam_size has no effect without beam search"),
        ({"hotwords": {"do": 1e39}}, "weight, of at most 1000"),
        *(({key: 1e39}, "within 1000 of 0") for key in ("hotword_bonus", "lm_weight", "lm_bonus", "blank_penalty")),
    ],
)
def test_a_bad_decoding_setting_is_named(tone_model, changes, message):
    with pytest.raises(UserError, match=message):
        Recognizer.load(tone_model, decoding=changes)


def test_a_beam_size_asks_a_streaming_model_for_a_beam(streaming_tone_model):
    for size, others in ((None, False), (4, True)):
        recognizer = Recognizer.load(streaming_tone_model, decoding={"beam_size": size})
        assert bool(recognizer.transcribe(speak(TEXT)[0], 16000)[0].alternatives) == others


def test_a_joined_recordings_alternatives_are_its_best_combinations():
    first = Transcript("a", -1, alternatives=(Transcript("b", -2), Transcript("c", -9)))
    found = join([first, Transcript("", -0.5), Transcript("x", -1, alternatives=(Transcript("y", -3),))])
    assert [(each.text, each.score) for each in (found, *found.alternatives)] == [
        ("a x", -2.5),
        ("b x", -3.5),
        ("a y", -4.5),
    ]


def test_it_imports_neither_lightning_nor_hydra(tone_model):
    code = (
        "import sys, numpy; from asr_app import Recognizer;"
        "Recognizer.load(sys.argv[1]).transcribe(numpy.zeros(900), 16000); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, tone_model], text=True).split()
    assert {"torch", "lightning", "pytorch_lightning", "hydra", "omegaconf"} & set(loaded) == {"torch"}


def test_any_kind_of_input_gives_its_channels_separately(recognizer):
    stereo = np.stack([speak("do re")[0], speak("mi fa")[0]])
    soundfile.write(file := io.BytesIO(), stereo.T, 16000, format="WAV")
    file.seek(0)
    found = recognizer.transcribe([stereo, file.getvalue(), file, stereo[0]], 16000, channels="separate")
    assert [texts(each.channels) for each in found] == [["do re", "mi fa"]] * 3 + [["do re"]]
