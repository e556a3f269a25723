import sys
import unicodedata

import pytest

from asr_app.audio.files import AudioFile
from asr_app.corpus.check.problems import ProblemKind
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import load_splits
from asr_app.errors import UserError
from tests.corpus.corpora import (
    read,
    read_clean,
    write_audio,
    write_librispeech,
    write_manifest,
    write_sphinx,
    write_text,
)


def kaldi(folder, **files):
    for name, text in files.items():
        write_text(folder / name.replace("_", "."), text)
    return folder


def test_recordings_are_paired_with_the_text_beside_them(tmp_path):
    for name in ("a.wav", "deep/b c.WAV", "é.flac", "._a.wav", "lonely.mp3"):
        write_text(tmp_path / name, "")
    write_text(tmp_path / "a.txt", "two\r\nlines\r\n", "utf-16")
    write_text(tmp_path / "deep" / "b c.WAV.TXT", "café", "cp1252")
    write_text(tmp_path / unicodedata.normalize("NFD", "é.txt"), "NA")
    write_text(tmp_path / "README.txt", "about")
    write_text(tmp_path / "stray.txt", "words")
    utterances, problems = read(tmp_path)
    assert {(u.audio.path, u.text) for u in utterances} == {
        (str(tmp_path / name), text)
        for name, text in (("a.wav", "two lines"), ("deep/b c.WAV", "café"), ("é.flac", "NA"))
    }
    assert [(problem.kind, problem.origin) for problem in problems] == [
        (ProblemKind.NO_TRANSCRIPT, str(tmp_path / "lonely.mp3")),
        (ProblemKind.NO_AUDIO, str(tmp_path / "stray.txt")),
    ]


def test_a_link_back_to_the_top_is_followed_once(tmp_path):
    write_text(tmp_path / "a.wav", "")
    write_text(tmp_path / "a.txt", "x")
    (tmp_path / "again").symlink_to(tmp_path)
    assert len(read_clean(tmp_path)) == 1


def test_a_folder_that_is_no_corpus_or_several_says_so(tmp_path):
    write_text(tmp_path / "a.wav", "")
    with pytest.raises(UserError, match="holds no corpus"):
        read(tmp_path)
    write_text(tmp_path / "one.csv", "")
    write_text(tmp_path / "two.csv", "")
    with pytest.raises(UserError, match=r"one\.csv, two\.csv; give one as data\.train"):
        read(tmp_path)


def test_kaldi_segments_and_speakers(tmp_path):
    folder = kaldi(
        tmp_path,
        wav_scp="r1 my audio/a.wav\r\n",
        text="u1\thello there\nu2\n",
        segments="u1 r1 0.5 1.75\nu2 r1 2 -1\n",
        utt2spk="u1 ann\nu2 bob\n",
    )
    path = str(tmp_path / "my audio" / "a.wav")
    assert [(u.id, u.audio, u.text, u.speaker) for u in read_clean(folder)] == [
        ("u1", AudioFile(path, 0.5, 1.25), "hello there", "ann"),
        ("u2", AudioFile(path, 2), "", "bob"),
    ]


@pytest.mark.parametrize(
    ("command", "audio"),
    [
        ("flac -c -d -s /c/a.flac |", AudioFile("/c/a.flac")),
        ("/usr/bin/flac -cds '/c/a b.flac'|", AudioFile("/c/a b.flac")),
        ("tools/sph2pipe -f wav /c/a.sph |", AudioFile("/c/a.sph")),
        ("sph2pipe -f wav -p -c 2 /c/a.sph |", AudioFile("/c/a.sph", channel=1)),
        ("sph2pipe -c 1 -f rif /c/a.sph |", AudioFile("/c/a.sph", channel=0)),
        ("flac --decode --stdout --silent /c/a.flac |", AudioFile("/c/a.flac")),
        ("sox /c/a.flac -t wav - |", AudioFile("/c/a.flac")),
        ("sox /c/a.sph -r 16k -b 16 -t wav - remix 2 |", AudioFile("/c/a.sph", channel=1)),
        ("sph2pipe -f wav -c 2 /c/a.sph | sox -t wav - -r 16000 -t wav - |", AudioFile("/c/a.sph", channel=1)),
        ("ffmpeg -v 8 -i /c/a.m4a -f wav -ar 16000 -ac 1 - |", AudioFile("/c/a.m4a")),
        ("ffmpeg -i /c/a.mp3 -af 'pan=mono|c0=c1' -f wav pipe:1 2>/dev/null |", AudioFile("/c/a.mp3", channel=1)),
        ("cat /c/a.wav |", AudioFile("/c/a.wav")),
    ],
)
def test_plain_decoding_commands_are_read_as_their_files(tmp_path, command, audio):
    assert read_clean(kaldi(tmp_path, wav_scp=f"u {command}", text="u x"))[0].audio == audio


@pytest.mark.parametrize(
    "command",
    [
        "touch ran |",
        "flac -cds a.flac | touch ran |",
        "flac -cds $(touch ran) |",
        "flac -cds --skip=100 a.flac |",
        "sph2pipe -t 1:2 a.sph |",
        "sox a.wav -t wav - speed 0.9 |",
        "sox -v 0.5 a.wav -t wav - |",
        "sox -r 8000 a.wav -t wav - |",
        "sox a.wav b.wav -t wav - |",
        "sox a.wav -t wav - trim 1 2 |",
        "ffmpeg -ss 3 -i a.mp3 -f wav - |",
        "ffmpeg -i a.mp3 -af atempo=1.1 -f wav - |",
        "audio.ark:17",
    ],
)
def test_any_other_command_is_refused_by_name_and_not_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    utterances, (problem,) = read(kaldi(tmp_path, wav_scp=f"u {command}", text="u x"))
    assert (utterances, problem.kind) == ([], ProblemKind.REFUSED)
    assert "wav.scp, line 1" in problem.detail
    assert command.removesuffix(" |") in problem.detail
    assert not (tmp_path / "ran").exists()


def test_kaldi_files_that_disagree_are_reported_row_by_row(tmp_path):
    folder = kaldi(
        tmp_path,
        wav_scp="r a.wav\ntwice a.wav\ntwice b.wav\n",
        text="absent x\nbackwards x\nunclear x\ngood x\n",
        segments="backwards r 2 1\nunclear twice 0 1\ngood r 0 1\nsilent r 1 2\n",
    )
    utterances, problems = read(folder)
    assert [utterance.id for utterance in utterances] == ["good"]
    assert [(problem.kind, problem.origin.removeprefix(f"{folder}/")) for problem in problems] == [
        (ProblemKind.NO_AUDIO, "text, line 1"),
        (ProblemKind.OUTSIDE, "text, line 2"),
        (ProblemKind.MALFORMED, "text, line 3"),
        (ProblemKind.NO_TRANSCRIPT, "segments, line 4"),
    ]


def test_the_top_of_librispeech_gives_each_set_only_its_own_folders(tmp_path):
    for name, speaker in (("train-clean-100", 1), ("train-other-500", 2), ("dev-clean", 3), ("test-clean", 4)):
        write_librispeech(tmp_path / "LibriSpeech", name, [speaker])
    speakers = {split: {u.speaker for u in read_clean(tmp_path, split)} for split in ("train", "valid", "test")}
    assert speakers == {"train": {"1", "2"}, "valid": {"3"}, "test": {"4"}}
    first = read_clean(tmp_path / "LibriSpeech" / "dev-clean")[0]
    assert (first.id, first.text, first.audio.path[-17:]) == ("3-7-0000", "IT'S A CAT", "3/7/3-7-0000.flac")


def test_librispeech_rows_and_recordings_must_match(tmp_path):
    write_librispeech(tmp_path, "set", [1])
    (tmp_path / "set/1/7/1-7-0001.flac").rename(tmp_path / "set/1/7/1-7-0009.flac")
    assert [problem.kind for problem in read(tmp_path / "set")[1]] == [ProblemKind.NO_AUDIO, ProblemKind.NO_TRANSCRIPT]


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".sph"])
def test_an4_validates_on_its_first_hundred_training_utterances(tmp_path, suffix):
    write_sphinx(tmp_path, "an4_train", 103, suffix)
    write_sphinx(tmp_path, "an4_test", 2, suffix)
    splits = load_splits(DataConfig(corpus="an4", root=str(tmp_path)), tmp_path / "problems.tsv")
    assert list(splits.valid.texts()) == [f"WORD {number}" for number in range(100)]
    assert list(splits.train.texts()) == ["WORD 100", "WORD 101", "WORD 102"]
    assert splits.test.durations.tolist() == [0.1, 0.1]
    assert [len(read_clean(tmp_path, split)) for split in ("train", "test")] == [103, 2]


def test_sphinx_lists_that_disagree_are_reported(tmp_path):
    write_sphinx(tmp_path, "mine", 3)
    write_text(tmp_path / "etc" / "mine.transcription", "A (NOISE) B (mine-0)\nNO ID\nC (other)\nD (mine-2)\n")
    utterances, problems = read(tmp_path)
    assert [(u.text, u.speaker) for u in utterances] == [("A (NOISE) B", "speaker0"), ("D", "speaker0")]
    assert [problem.kind for problem in problems] == [
        ProblemKind.MALFORMED,
        ProblemKind.NO_AUDIO,
        ProblemKind.NO_TRANSCRIPT,
    ]


def test_lhotse_cuts_give_their_supervisions(tmp_path):
    lhotse = pytest.importorskip("lhotse")
    path = str(write_audio(tmp_path / "a.wav", samples=[[0.1, 0.2]] * 48000))
    recording = lhotse.Recording.from_file(path)
    said = lhotse.SupervisionSegment("s", "a", start=0.25, duration=1, channel=1, text="hello", speaker="ann")
    cut = lhotse.MonoCut("c", start=1, duration=2, channel=1, recording=recording, supervisions=[said])
    piped = lhotse.Recording("p", [lhotse.AudioSource("command", [1], f"touch {tmp_path}/ran")], 16000, 48000, 3)
    refused = [cut.perturb_speed(1.1), cut.pad(duration=5), lhotse.utils.fastcopy(cut, id="p", recording=piped)]
    lhotse.CutSet.from_cuts([cut, *refused]).to_file(tmp_path / "cuts.jsonl.gz")
    (utterance,), problems = read(tmp_path / "cuts.jsonl.gz")
    assert (utterance.audio, utterance.text, utterance.speaker) == (AudioFile(path, 1.25, 1, 1), "hello", "ann")
    assert utterance.audio.read()[0].tolist() == cut.load_audio()[0, 4000:20000].tolist()
    assert [problem.kind for problem in problems] == [ProblemKind.REFUSED] * 3
    assert not (tmp_path / "ran").exists()


def test_cuts_without_lhotse_name_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lhotse.cut.set", None)
    with pytest.raises(UserError, match=r"asr_app\[lhotse\]"):
        read(write_manifest(tmp_path / "cuts.jsonl", [{"id": "c", "supervisions": [], "type": "MonoCut"}]))
