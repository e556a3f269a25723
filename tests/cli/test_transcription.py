"""`transcribe` and `export`, on a model that has learnt the tones."""

import json

import numpy as np
import pytest
import soundfile

from asr_app import export, transcribe
from tests.disks import full_after
from tests.tones import speak


@pytest.fixture
def use(command, tone_model, tmp_path):
    (tmp_path / "calls" / "old").mkdir(parents=True)
    for name, text in (("a.wav", "do re"), ("old/b.flac", "fa mi fa")):
        soundfile.write(tmp_path / "calls" / name, speak(text)[0], 16000)
    return lambda *arguments, module=transcribe: command(module, f"checkpoint={tone_model}", *arguments)


def test_one_file_prints_its_text_and_a_folder_names_each(use):
    assert use("audio=calls/a.wav")[:2] == (0, "do re\n")
    assert use("audio=calls", "decoding=greedy")[:2] == (0, "calls/a.wav\tdo re\ncalls/old/b.flac\tfa mi fa\n")


@pytest.mark.parametrize("name", ["café (2).wav", 'o\'brien, "jr".wav', "a=b [1].wav", "1,2.wav"])
def test_a_files_name_needs_no_quotes_for_hydra(use, tmp_path, name):
    (tmp_path / "calls" / "a.wav").rename(tmp_path / name)
    assert use(f"audio={name}")[:2] == (0, "do re\n")


def test_a_bad_file_is_reported_and_the_rest_are_done(use, tmp_path):
    (tmp_path / "calls" / "broken.wav").write_text("no audio here")
    status, out, errors = use("audio=calls", "format=json")
    assert [json.loads(line)["text"] for line in out.splitlines()] == ["do re", "fa mi fa"]
    assert (status, "broken.wav" in errors, "1 of 3 files" in errors) == (1, True, True)


@pytest.mark.parametrize(("kind", "start"), [("srt", "1\n00:00:00,"), ("vtt", "WEBVTT\n"), ("ctm", "b 1 0.")])
def test_out_mirrors_the_folder_and_overwrites_nothing(use, tmp_path, kind, start):
    assert use("audio=calls", f"format={kind}", "out=done")[:2] == (0, "")
    assert (tmp_path / "done" / "old" / f"b.{kind}").read_text().startswith(start)
    (tmp_path / "done" / f"a.{kind}").write_text("edited")
    assert "would be overwritten" in use("audio=calls", f"format={kind}", "out=done")[2]
    assert (tmp_path / "done" / f"a.{kind}").read_text() == "edited"


def test_a_link_in_the_way_is_not_followed(use, tmp_path):
    (tmp_path / "calls" / "a.txt").symlink_to("elsewhere.txt")
    assert "would be overwritten" in use("audio=calls", "out=calls")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "audio=... is required"),
        ("audio=gone.wav", "gone.wav does not exist"),
        ("audio=calls format=doc", "choose one of: text, json"),
        ("audio=calls format=srt", "give out=DIR"),
        ("audio=[calls,calls/a.wav] format=ctm", "have the same name"),
        ("audio=calls/a.wav format=srt out=a.srt", "out must be a folder"),
        ("audio=calls device=mps", "use auto, cpu or cuda"),
        ("audio=calls decoding.hotwords=[do,xyz's]", "cannot be spelt"),
        ("audio=calls decoding.hotwords=[xyz]", "'xyz' cannot be spelt"),
        ("audio=calls decoding=greedy decoding.hotwords=[do]", "use decoding=beam"),
        ("audio=calls decoding.hotword_bonus=2", "no effect without hotwords"),
    ],
)
def test_a_mistake_is_named(use, arguments, message):
    status, out, errors = use(*arguments.split())
    assert (status, out, message in errors, "Traceback" in errors) == (1, "", True, False)


def test_odd_names_stay_one_line_of_text(use, tmp_path):
    for name in ("=1+1.wav", "a\n\x1b[2J\tb.wav"):
        (tmp_path / name).write_bytes((tmp_path / "calls" / "a.wav").read_bytes())
    (tmp_path / "bad\n\x1b[2J.wav").write_text("no audio here")
    _, out, errors = use("audio=.")
    assert out.splitlines()[:2] == ["./=1+1.wav\tdo re", "a\\n\\x1b[2J\\tb.wav\tdo re"]
    assert "Error: bad\\n\\x1b[2J.wav cannot be decoded" in errors


def test_a_ctm_is_in_order_of_name_and_then_of_time(use, tmp_path):
    (tmp_path / "calls" / "a.wav").rename(tmp_path / "calls" / "c.wav")
    rows = [line.split() for line in use("audio=calls", "format=ctm")[1].splitlines()]
    assert [row[0] for row in rows] == list("bbbcc")
    assert rows == sorted(rows, key=lambda row: (row[0], float(row[2])))


def test_a_full_disk_leaves_no_file_that_looks_done(use, tmp_path):
    with full_after(0):
        status, _, errors = use("audio=calls", "out=done")
    assert (status, "a.txt cannot be written" in errors, list((tmp_path / "done").iterdir())) == (1, True, [])


@pytest.mark.slow
def test_export_lists_the_files_that_it_wrote(use, tmp_path):
    status, out, _ = use("out=served", module=export)
    assert status == 0
    assert out.split() == [f"served/{name}" for name in ("encoder.onnx", "decoder.onnx", "joiner.onnx", "tokens.txt")]
    assert all((tmp_path / name).stat().st_size for name in out.split())


def test_each_channel_is_heard_by_itself_and_the_turns_are_merged_by_time(use, tmp_path):
    stereo = np.random.default_rng(0).normal(0, 0.002, (7 * 16000, 2))
    for channel, seconds, text in ((1, 0, "do re"), (0, 2, "mi fa mi"), (1, 2.4, "do"), (0, 5.5, "re")):
        samples = speak(text)[0]
        stereo[int(seconds * 16000) :, channel][: len(samples)] = samples
    soundfile.write(tmp_path / "call.wav", stereo, 16000)

    def printed(format, audio="call.wav"):
        return use(f"audio={audio}", "channels=separate", f"format={format}")[1].splitlines()

    assert printed("text") == ["2\tdo re", "1\tmi fa mi", "2\tdo", "1\tre"]
    assert printed("text", "[call.wav,calls/a.wav]")[3:] == ["call.wav\t1\tre", "calls/a.wav\t1\tdo re"]
    assert printed("srt")[2::4] == ["[2] do re", "[1] mi fa mi", "[2] do", "[1] re"]
    assert [line.split()[1] for line in printed("ctm")] == list("1111222")
    row = json.loads(printed("json")[0])
    assert (row["text"], row["channels"]) == ("do re mi fa mi do re", ["mi fa mi re", "do re do"])
    assert [word["channel"] for word in row["words"]] == [2, 2, 1, 2, 1, 1, 1]
