"""Corpora as their makers ship them."""

import json

import pytest

from asr_app.audio.files import AudioFile
from asr_app.corpus.config import Columns
from asr_app.errors import UserError
from tests.corpus.corpora import read, read_clean, write_audio, write_manifest, write_text


def found(path, **config):
    return [(utterance.audio, utterance.text) for utterance in read_clean(path, **config)]


@pytest.fixture
def call(tmp_path):
    return str(write_audio(tmp_path / "call.wav", samples=[[0.25, 0.5]] * 32000))


@pytest.mark.parametrize("names", [("A", "B"), ("0", "1"), ("1", "2"), ("left", "right")])
def test_a_channel_column_chooses_the_channel(tmp_path, call, names):
    rows = "".join(f"u{name},{call},{name},{text}\n" for name, text in zip(names, ("yes", "go"), strict=True))
    utterances = read_clean(write_text(tmp_path / "a.csv", f"ID,wav,channel,words\n{rows}"))
    assert [(u.text, u.audio.read()[0].unique().item()) for u in utterances] == [("yes", 0.25), ("go", 0.5)]


def test_a_channel_that_may_count_from_0_or_1_is_asked_about(tmp_path, call):
    path = write_text(tmp_path / "a.csv", f"wav,channel,text\n{call},1,yes\n")
    with pytest.raises(UserError, match=r"ambiguous.*data\.columns\.channel"):
        read(path)
    assert found(path, columns=Columns(channel="channel")) == [(AudioFile(call, channel=1), "yes")]


def test_nemos_channel_selector_counts_from_0(tmp_path, call):
    rows = [{"audio_filepath": call, "text": "yes", "channel_selector": value} for value in (1, [0, 1])]
    assert [audio.channel for audio, _ in found(write_manifest(tmp_path / "a.jsonl", rows[:1]))] == [1]
    assert [audio.channel for audio, _ in found(write_manifest(tmp_path / "b.jsonl", rows[1:]))] == [None]


def test_a_channel_counts_after_many_mono_files(tmp_path, call):
    mono = write_audio(tmp_path / "mono.wav")
    rows = "".join(f"u{number},{mono},A,no\n" for number in range(60)) + f"a,{call},A,yes\nb,{call},B,go\n"
    utterances = read_clean(write_text(tmp_path / "a.csv", f"ID,wav,channel,words\n{rows}"))
    assert [u.audio.read()[0].unique().item() for u in list(utterances)[-2:]] == [0.25, 0.5]


def test_a_broadcasters_name_is_no_channel(tmp_path, call):
    assert found(write_text(tmp_path / "a.csv", f"wav,channel,text\n{call},Radio 4,yes\n")) == [
        (AudioFile(call), "yes")
    ]


def test_a_supervision_has_its_own_channel_and_counts_once_whole(tmp_path, call):
    lhotse = pytest.importorskip("lhotse")
    said = [
        lhotse.SupervisionSegment("a", "call", 0, 1.25, channel=0, text="yes"),
        lhotse.SupervisionSegment("b", "call", 1, 0.75, channel=1, text="go"),
    ]
    whole = lhotse.MultiCut("c", 0, 2, [0, 1], said, recording=lhotse.Recording.from_file(call))
    trimmed = whole.trim_to_supervisions(keep_overlapping=True, keep_all_channels=True)
    for name, cuts in (("whole", [whole]), ("trimmed", list(trimmed))):
        lhotse.CutSet.from_cuts(cuts).to_file(tmp_path / f"{name}.jsonl")
        assert found(tmp_path / f"{name}.jsonl") == [
            (AudioFile(call, 0, 1.25, 0), "yes"),
            (AudioFile(call, 1, 0.75, 1), "go"),
        ]


@pytest.mark.parametrize("base", ["corpus", "corpus/data", "elsewhere"])
def test_paths_may_start_above_the_manifest_or_in_the_working_folder(tmp_path, monkeypatch, base):
    audio, folder = write_text(tmp_path / base / "wavs" / "a.wav", ""), tmp_path / "corpus" / "data" / "train"
    (tmp_path / "elsewhere").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / "elsewhere")
    write_text(folder / "text", "u yes")
    for listing in (
        write_text(folder / "wav.scp", "u flac -cds wavs/a.wav |"),
        write_manifest(folder / "m.json", [{"audio_filepath": "wavs/a.wav", "text": "yes"}]),
    ):
        assert found(listing) == [(AudioFile(str(audio)), "yes")]


def test_paths_that_match_in_two_places_are_never_chosen_in_silence(tmp_path, monkeypatch, log):
    for base in ("corpus", "elsewhere"):
        write_text(tmp_path / base / "a.wav", "")
    monkeypatch.chdir(tmp_path / "elsewhere")
    rows = [{"audio_filepath": "a.wav", "text": "yes"}]
    with pytest.raises(UserError, match=r"both .*corpus and .*elsewhere; choose one as data\.audio_root"):
        read(write_manifest(tmp_path / "corpus" / "lists" / "m.json", rows))
    assert found(write_manifest(tmp_path / "corpus" / "m.json", rows))[0][0].path == str(tmp_path / "corpus" / "a.wav")
    assert "match files in both" in log.text


def test_ljspeech_gives_the_text_as_it_was_said(tmp_path):
    audio = [AudioFile(str(write_text(tmp_path / "wavs" / f"LJ001-000{n}.wav", ""))) for n in (1, 2)]
    write_text(tmp_path / "metadata.csv", 'LJ001-0001|"In 1455|"In fourteen fifty-five\nLJ001-0002|Yes.|Yes.\n')
    assert found(tmp_path) == [(audio[0], '"In fourteen fifty-five'), (audio[1], "Yes.")]


@pytest.mark.parametrize("suffix", ["flac", "opus"])
def test_multilingual_librispeech(tmp_path, suffix):
    for name in ("train", "dev"):
        write_text(tmp_path / name / "audio" / "12" / "3" / f"12_3_000000.{suffix}", "")
        write_text(tmp_path / name / "transcripts.txt", "12_3_000000\tyes\n")
    (utterance,) = read_clean(tmp_path)
    assert (utterance.text, utterance.speaker) == ("yes", "12")
    assert utterance.audio.path == str(tmp_path / "train" / "audio" / "12" / "3" / f"12_3_000000.{suffix}")


@pytest.mark.parametrize("indent", [None, 2])
def test_speechbrains_json_is_one_object_of_rows(tmp_path, call, indent):
    rows = {
        "a": {"wav": "{data_root}/call.wav", "length": 2, "words": "yes"},
        "b": {"wav": {"file": call, "start": 8000, "stop": 24000}, "words": "go"},
    }
    path = write_text(tmp_path / "a.json", "// Made by hand\n" + json.dumps(rows, indent=indent))
    assert found(path) == [(AudioFile(call), "yes"), (AudioFile(call, 0.5, 1), "go")]


def test_nemo_may_keep_a_text_in_a_file_and_hugging_face_may_prefix_its_column(tmp_path, call):
    write_text(tmp_path / "words.lab", "yes\n")
    nemo = write_manifest(tmp_path / "m.json", [{"audio_filepath": "call.wav", "text_filepath": "words.lab"}])
    hub = write_text(tmp_path / "metadata.csv", "input_file_name,text\ncall.wav,yes\n")
    assert found(nemo) == found(hub) == [(AudioFile(call), "yes")]


def test_timit_loses_its_sample_counts_and_said_numbers_stay(tmp_path):
    for name, text in (("SA1", "0 16000 Yes."), ("SA2", "3 1984 was a year")):
        write_audio(tmp_path / f"{name}.WAV", format="NIST")
        write_text(tmp_path / f"{name}.TXT", text)
    assert [text for _, text in found(tmp_path)] == ["Yes.", "3 1984 was a year"]


def test_sphinx_loses_its_fillers_and_pronunciation_numbers(tmp_path):
    write_text(tmp_path / "wav" / "s" / "a.wav", "")
    write_text(tmp_path / "etc" / "x.filler", "<s> SIL\n/NOISE/ +NSN+\n")
    write_text(tmp_path / "etc" / "x_train.fileids", "s/a\n")
    write_text(tmp_path / "etc" / "x_train.transcription", "<s> <sil> YES(2) ++UM++ /NOISE/ </s> (a)\n")
    assert [text for _, text in found(tmp_path)] == ["YES"]


@pytest.mark.parametrize("given", [".", "asr_train.tsv"])
def test_voxpopuli_keeps_a_recording_in_the_folder_of_its_year(tmp_path, given):
    name = "20180314-0900-PLENARY-5-en_20180314-09:13:17_3"
    audio = write_text(tmp_path / "2018" / f"{name}.ogg", "")
    header = "id\traw_text\tnormalized_text\tspeaker_id\tsplit\tgender"
    write_text(tmp_path / "asr_train.tsv", f"{header}\n{name}\tThank you.\tthank you\t5\ttrain\tfemale\n")
    (utterance,) = read_clean(tmp_path / given)
    assert (utterance.id, utterance.audio, utterance.text) == (name, AudioFile(str(audio)), "thank you")
