"""`transcribe format=manifest`, on a model that has learnt the tones."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asr_app import Recognizer, evaluate, transcribe
from asr_app.audio.files import load_audio
from asr_app.checkpoint.file import load_checkpoint, save_checkpoint
from asr_app.cli import labelling
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import load_test_set
from asr_app.recognition.labelling.cutting import fault_of
from asr_app.recognition.listener import Listener
from asr_app.recognition.output.segments import Segment
from tests.disks import full_after
from tests.tones import sentence, speak
from tests.training.runs import finish, free_port, launched

SAID = {"a.wav": "do re", "b.wav": "mi", "deep/c.flac": "fa mi fa", "deep/d.wav": "re do mi", "e.wav": sentence(70, 1)}
JOB = ["audio=calls", "format=manifest", "out=labels.jsonl", "min_score=0.1", "batch.max_seconds=3"]


@pytest.fixture
def label(command, tone_model, tmp_path):
    (tmp_path / "calls" / "deep").mkdir(parents=True)
    for name, text in SAID.items():
        soundfile.write(tmp_path / "calls" / name, speak(text)[0], 16000)
    return lambda *arguments: command(transcribe, f"checkpoint={tone_model}", "decoding=greedy", *JOB, *arguments)


@pytest.fixture
def heard(monkeypatch):
    """The length of each piece that is encoded."""
    lengths, encode = [], Listener._encode

    def noting(self, pieces, *rest):
        lengths.extend(len(piece.samples) for piece in pieces)
        return encode(self, pieces, *rest)

    monkeypatch.setattr(Listener, "_encode", noting)
    return lengths


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_whole(folder):
    rows = rows_of(folder / "labels.jsonl")
    texts = {name: [r["text"] for r in rows if r["audio_filepath"] == str(folder / "calls" / name)] for name in SAID}
    assert {name: " ".join(parts) for name, parts in texts.items()} == SAID


def test_train_reads_the_rows_as_they_are_and_each_holds_just_its_words(label, tone_model, tmp_path):
    status, out, errors = label()
    assert (status, out, "model-labelled" in errors) == (0, "", True)
    assert_whole(tmp_path)
    rows, corpus = rows_of(tmp_path / "labels.jsonl"), load_test_set(DataConfig(test=str(tmp_path / "labels.jsonl")))
    assert {tuple(row) for row in rows} == {("audio_filepath", "offset", "duration", "text", "score")}
    assert len(corpus) == len(rows) > len(SAID)
    assert corpus.durations.max() < 17
    again = Recognizer.load(tone_model).transcribe([load_audio(each.audio, 16000) for each in corpus], 16000)
    assert [found.text for found in again] == list(corpus.texts())


def test_a_score_on_the_labels_says_what_it_is_until_they_are_corrected(label, command, tone_model, tmp_path):
    label()
    scoring = evaluate, f"checkpoint={tone_model}", "data.test=labels.jsonl"
    assert "Not a test score: the references are model-labelled" in command(*scoring)[1]
    (tmp_path / "labels.jsonl").write_text((tmp_path / "labels.jsonl").read_text().replace('"mi"', '"fa"'))
    assert "Not a test score" not in command(*scoring)[1]


def test_what_is_left_out_is_logged_and_a_bad_file_stops_nothing(label, tmp_path):
    (tmp_path / "calls" / "broken.wav").write_text("no audio here")
    soundfile.write(tmp_path / "calls" / "silent.wav", np.zeros(32000), 16000)
    soundfile.write(tmp_path / "calls" / "loop.wav", speak("do re " * 4)[0], 16000)
    status, _, errors = label()
    assert (status, "1 of 8 files could not be transcribed" in errors) == (1, True)
    assert_whole(tmp_path)
    left_out = rows_of(tmp_path / "labels.jsonl.work" / "left_out.log")
    faults = {row["audio_filepath"].rpartition("/")[2]: row["fault"] for row in left_out}
    assert faults == {"broken.wav": "unreadable", "loop.wav": "repetitive", "silent.wav": "empty"}


def test_another_min_score_decodes_nothing_and_a_changed_file_alone_is_decoded_again(label, heard, tmp_path):
    soundfile.write(tmp_path / "calls" / "z.wav", (speak("do mi")[0] + speak("do fa")[0]) / 2, 16000)
    label()
    rows = rows_of(tmp_path / "labels.jsonl")
    heard.clear()
    best = max(row["score"] for row in rows)
    assert label(f"min_score={best}")[0] == 0
    assert (rows_of(tmp_path / "labels.jsonl"), heard) == ([row for row in rows if row["score"] == best], [])
    assert rows_of(tmp_path / "labels.jsonl.work" / "left_out.log")[0]["fault"] == "doubtful"
    soundfile.write(tmp_path / "calls" / "b.wav", speak("fa do")[0], 16000)
    label()
    assert (rows_of(tmp_path / "labels.jsonl")[1]["text"], len(heard)) == ("fa do", 1)


@pytest.mark.parametrize("batches", [1, 4])
def test_a_killed_job_goes_on_where_it_was_even_within_a_file(label, heard, monkeypatch, tmp_path, batches):
    label("out=whole.jsonl")
    whole, append, written = heard.copy(), labelling.append, []
    heard.clear()

    def dying(file, entries):
        append(file, entries)
        written.append(entries)
        if len(written) == batches:
            file.write(b'{"recording": "cut sho')
            raise KeyboardInterrupt

    monkeypatch.setattr(labelling, "append", dying)
    assert label()[0] != 0
    assert not (tmp_path / "labels.jsonl").exists()
    assert label()[0] == 0
    assert heard == whole
    assert (tmp_path / "labels.jsonl").read_text() == (tmp_path / "whole.jsonl").read_text()


def test_a_full_disk_leaves_no_manifest_and_loses_no_work(label, tmp_path):
    with full_after(900):
        assert label()[0] == 1
    assert not (tmp_path / "labels.jsonl").exists()
    assert label()[0] == 0
    assert_whole(tmp_path)


def test_sruns_tasks_share_the_files_and_the_last_writes_the_manifest(label, heard, monkeypatch, tmp_path):
    label("out=whole.jsonl")
    whole = sorted(heard)
    heard.clear()
    for task in (2, 0, 1):
        assert not (tmp_path / "labels.jsonl").exists()
        for name, value in {"STEP_ID": 0, "STEP_NUM_TASKS": 3, "PROCID": task}.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        assert label()[0] == 0
    assert sorted(heard) == whole
    assert_whole(tmp_path)


@pytest.mark.slow
def test_under_torchrun(label, tone_model, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={free_port()}"]
    paths = [f"checkpoint={tone_model}", f"audio={tmp_path}/calls", f"out={tmp_path}/labels.jsonl"]
    with launched(*torchrun, "-m", "asr_app.transcribe", *paths, "format=manifest", "min_score=0.1") as job:
        finish(job)
    assert_whole(tmp_path)
    assert all(path.stat().st_size for path in (tmp_path / "labels.jsonl.work").glob("rank-[01].log"))


def test_corrected_labels_and_another_models_work_are_not_written_over(label, streaming_tone_model, tmp_path):
    label()
    assert "made with another" in label(f"checkpoint={streaming_tone_model}")[2]
    (tmp_path / "labels.jsonl").write_text("corrected")
    assert "would be overwritten" in label()[2]
    assert (tmp_path / "labels.jsonl").read_text() == "corrected"


def test_a_row_names_its_channel_and_says_that_a_styled_teacher_wrote_it(label, tone_model, tmp_path):
    checkpoint = load_checkpoint(tone_model)
    save_checkpoint(replace(checkpoint, traits=replace(checkpoint.traits, is_styled=True)), tmp_path / "styled.ckpt")
    soundfile.write(tmp_path / "two.wav", np.stack([speak("do re")[0], speak("fa mi")[0]], 1), 16000)
    assert label("audio=two.wav", "channels=separate", "checkpoint=styled.ckpt")[0] == 0
    corpus = load_test_set(DataConfig(test=str(tmp_path / "labels.jsonl")))
    again = Recognizer.load(tone_model).transcribe([load_audio(each.audio, 16000) for each in corpus], 16000)
    assert [found.text for found in again] == list(corpus.texts()) == ["do re", "fa mi"]
    assert corpus.styled.all()


@pytest.mark.parametrize("spoken", [[0, 1], [1], [0, 1, 2, 3], [2]])
def test_each_channel_is_read_back_whatever_their_number_and_however_many_mono_files_come_first(
    label, tone_model, tmp_path, monkeypatch, spoken
):
    monkeypatch.setattr("asr_app.corpus.manifests.records._SAMPLE_ROWS", 4)
    said = ["do re", "fa mi", "re fa", "mi do"][: 2 if max(spoken) < 2 else 4]
    channels = [speak(text)[0] * (place in spoken) for place, text in enumerate(said)]
    soundfile.write(tmp_path / "calls" / "z.wav", np.stack(channels, 1), 16000)
    assert label("channels=separate")[0] == 0
    corpus = load_test_set(DataConfig(test=str(tmp_path / "labels.jsonl")))
    again = Recognizer.load(tone_model).transcribe([load_audio(each.audio, 16000) for each in corpus], 16000)
    assert [found.text for found in again] == list(corpus.texts())
    assert [(each.audio.channel, each.text) for each in corpus][-len(spoken) :] == [(at, said[at]) for at in spoken]


def test_what_could_not_be_read_is_tried_again_and_a_closed_folder_stops_nothing(label, heard, tmp_path, monkeypatch):
    def refusing(function, name):
        def call(path, *arguments, **options):
            if str(path).endswith(name):
                raise PermissionError(13, "Permission denied")
            return function(path, *arguments, **options)

        return call

    with monkeypatch.context() as closed:
        closed.setattr(Path, "open", refusing(Path.open, "b.wav"))
        closed.setattr(os, "scandir", refusing(os.scandir, "deep"))
        closed.setattr(Path, "stat", refusing(Path.stat, "a.wav"))
        for _ in range(2):
            status, _, errors = label()
            assert (status, "3 of 4 files could not be transcribed" in errors) == (1, True)
    heard.clear()
    (tmp_path / "calls" / "e.wav").chmod(0o666)
    assert (label()[0], len(heard)) == (0, 4)
    assert_whole(tmp_path)


def test_the_last_rank_fails_if_a_file_has_come_that_no_rank_took(label, monkeypatch, tmp_path):
    def as_task(task):
        for name, value in {"STEP_ID": 0, "STEP_NUM_TASKS": 2, "PROCID": task}.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        return label()

    status, _, errors = as_task(0)
    assert (status, "Other ranks have 2 files left" in errors) == (0, True)
    os.utime(tmp_path / "labels.jsonl.work" / "rank-0.done", (2**32, 2**32))  # As if it had run beside the next.
    soundfile.write(tmp_path / "calls" / "0.wav", speak("do")[0], 16000)
    status, _, errors = as_task(1)
    assert (status, "have come or changed meanwhile" in errors) == (1, True)


def test_a_job_is_known_by_the_contents_of_what_it_uses(label, tone_model, tmp_path):
    (tmp_path / "run" / "checkpoints").mkdir(parents=True)
    for name in ("best", "last"):
        shutil.copy(tone_model, tmp_path / "run" / "checkpoints" / f"{name}.ckpt")
    job, texts = ["checkpoint=run", "decoding=beam"], {"hotwords": tmp_path / "words.txt", "lm": tmp_path / "text.txt"}
    for key, path in texts.items():
        path.write_text("do re\n")
        job.append(f"decoding.{key}={path}")
    assert label(*job)[0] == 0
    (tmp_path / "run" / "checkpoints" / "last.ckpt").unlink()
    for path in texts.values():
        assert label(*job)[0] == 0
        path.write_text("do fa\n")
        assert "made with another decoding" in label(*job)[2]
        path.write_text("do re\n")


def test_no_source_is_passed_over_and_none_is_dropped_from_the_manifest(label, tmp_path):
    for name in (".hidden.wav", "call.rec"):
        soundfile.write(tmp_path / "calls" / name, speak("fa")[0], 16000, format="WAV")
    assert label("audio=calls/deep")[0] == 0
    assert "would lose them" in label("audio=calls/a.wav")[2]
    assert "of 7 files" in label("audio=[calls,calls/a.wav,calls/.hidden.wav,calls/call.rec]")[2]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("Five five five five.", None),
        ("no no no no no no", "repetitive"),
        ("Thank you. Thank you, thank you!", "repetitive"),
        ("hahahahahaha", "repetitive"),
        ("It costs 1000000.", None),
        ("...", "empty"),
        ("caf\ufffd", "doubtful"),
    ],
)
def test_a_segments_fault(text, fault):
    assert fault_of(Segment(0, 3, text, 0.9), 0.8) == fault


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("out=labels", "give out=FILE.jsonl"),
        ("min_score=80", "from 0 to 1"),
        ("format=json", "needs format=manifest"),
        ("audio=gone", "does not exist"),
        ("audio=-", "record a file first"),
    ],
)
def test_a_mistake_is_named(label, argument, message):
    status, _, errors = label(argument)
    assert (status, message in errors) == (1, True)
