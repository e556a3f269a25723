import json

import numpy as np
import pytest
import soundfile

from asr_app import align
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import load_test_set
from tests.tones import sentence, speak, written_in_time

LINES = [sentence(5, seed) for seed in range(12)]
UNSPOKEN = "Do do do do, do do do do do do do do."


@pytest.fixture
def aligned(command, tone_model, tmp_path):
    """Gives a function that aligns a text with the lines, and the times at which each line's words start."""
    parts, starts = [], []
    for seed, line in enumerate(LINES):
        samples, times = speak(line, seed=seed)
        starts.append([sum(map(len, parts)) / 16000 + time for time in times])
        parts += [samples, speak("")[0]]
    soundfile.write(tmp_path / "talk.wav", np.concatenate(parts), 16000)

    def run(lines, *overrides):
        (tmp_path / "talk.txt").write_text("\n".join(lines))
        return command(align, f"checkpoint={tone_model}", "audio=talk.wav", "text=talk.txt", *overrides)

    return run, starts


def words_of(out):
    return [type("Word", (), word) for word in json.loads(out)["words"]]


@pytest.mark.parametrize("head", ["transducer", "ctc"])
def test_unspoken_text_and_unwritten_speech_do_not_derail_the_rest(aligned, head):
    run, starts = aligned
    status, out, errors = run([*LINES[:3], UNSPOKEN, *LINES[3:7], *LINES[9:]], "format=json", f"head={head}")
    words = words_of(out)
    unspoken, spoken = words[15:27], words[:15] + words[27:]
    assert (status, "line 4" in errors, " ".join(word.text for word in unspoken)) == (0, True, UNSPOKEN)
    assert written_in_time(spoken, [time for line in starts[:7] + starts[9:] for time in line])
    assert max(word.confidence for word in unspoken) == 0
    assert np.median([word.confidence for word in spoken]) > 0.5
    assert (np.diff([time for word in words for time in (word.start, word.end)]) >= 0).all()


def test_a_manifest_is_read_by_training_and_leaves_out_what_was_not_said(aligned, tmp_path):
    run, starts = aligned
    lines = [*LINES[:3], UNSPOKEN, *LINES[3:]]
    _, out, errors = run(lines, "format=manifest")
    (tmp_path / "cut.jsonl").write_text(out)
    assert list(load_test_set(DataConfig(test=str(tmp_path / "cut.jsonl"))).texts()) == LINES
    rows = list(map(json.loads, out.splitlines()))
    assert "Left out 1 of 13 segments" in errors
    for row, times in zip(rows, starts, strict=True):
        inside = [
            time for line in starts for time in line if row["offset"] <= time + 0.1 <= row["offset"] + row["duration"]
        ]
        assert (inside, row["score"] > 0.5) == (times, True)
    assert list(map(json.loads, run(lines, "format=manifest", "min_score=0")[1].splitlines())) == rows


@pytest.mark.parametrize("kept", [[9, 10, 11], [5, 6], [0, 1, 10, 11]])
def test_a_long_stretch_of_unwritten_speech_draws_no_line_to_it(aligned, kept):
    run, starts = aligned
    words = words_of(run([LINES[line] for line in kept], "format=json")[1])
    assert written_in_time(words, [time for line in kept for time in starts[line]])


def test_one_long_line_is_cut_short_and_unspoken_text_gets_no_subtitle(aligned):
    rows = list(map(json.loads, aligned[0]([" ".join(LINES)], "format=manifest")[1].splitlines()))
    assert " ".join(row["text"] for row in rows) == " ".join(LINES)
    assert 3 < min(row["duration"] for row in rows) <= max(row["duration"] for row in rows) < 17
    _, out, errors = aligned[0]([*LINES, UNSPOKEN], "format=vtt")
    assert " ".join(line for line in out.splitlines()[1:] if line and "-->" not in line) == " ".join(LINES)
    assert "left out of the subtitles" in errors


@pytest.mark.parametrize(
    ("lines", "override", "message"),
    [
        (LINES * 20, "head=auto", "1,200 words cannot fit"),
        (LINES * 7, "head=ctc", "420 words cannot fit"),
        (["do 7"], "head=auto", "cannot spell '7'"),
        (LINES, "text=do re mi", "give a file that holds the words"),
        (LINES, "audio=.", "is a folder"),
        (LINES, "min_score=0.5", "needs format=manifest"),
    ],
)
def test_what_cannot_be_aligned_gets_a_clear_error(aligned, lines, override, message):
    status, out, errors = aligned[0](lines, override)
    assert (status, out, message in errors) == (1, "", True)
