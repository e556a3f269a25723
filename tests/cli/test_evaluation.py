import base64
import io
import json
import re
from dataclasses import replace

import numpy as np
import soundfile
import torch

from asr_app import evaluate
from asr_app.checkpoint.file import load_checkpoint, save_checkpoint
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import load_splits
from asr_app.model.calibration import Calibration
from tests.tones import speak, write_corpus

SAID = ["do re", "mi fa", "fa fa do", "re"]


def test_another_systems_output_is_scored_and_compared_with_ours(command, tone_model, tmp_path):
    test = f"data.test={write_corpus(tmp_path / 'u.jsonl', SAID)}"
    (tmp_path / "theirs.txt").write_text("u0 DO\nu1 mi\nu2 fa fa\nu3\n")
    assert command(evaluate, f"checkpoint={tone_model}", test, "baseline=theirs.txt", "out=ours")[1].endswith(
        "Baseline WER: 50.00\nDifference: -50.00, 95% interval -80.00 to -36.36\nProbability of improvement: 1.000\n"
    )
    status, out, _ = command(evaluate, "hypotheses=theirs.txt", test, "baseline=ours", "out=theirs")
    assert (status, out.splitlines()[0]) == (0, "%WER 50.00 [ 4 / 8, 0 ins, 4 del, 0 sub ]")
    saved = json.loads((tmp_path / "theirs" / "results.json").read_text())["sets"]["u"]["comparison"]
    assert (saved["difference"], saved["probability_of_improvement"]) == (0.5, 0)
    assert command(evaluate, "hypotheses=theirs.txt", test, "text.case=keep")[1].startswith("%WER 62.50")


def test_the_report_links_to_audio_and_has_unseen_words_and_no_absolute_path(command, tmp_path):
    manifest = write_corpus(tmp_path / "u.jsonl", SAID)
    manifest.write_text(manifest.read_text().replace('": "u', f'": "{tmp_path}/u'))
    (tmp_path / "theirs.txt").write_text(f"u0 do re\nu1 mi fa\nu2 do do do\n{tmp_path}/odd.wav re\n")
    train = write_corpus(tmp_path / "t.jsonl", ["do re mi"])

    def page(*options):
        given = [
            f"hypotheses={tmp_path}/theirs.txt",
            f"data.test={manifest}",
            f"data.train={train}",
            "report=page.html",
        ]
        assert command(evaluate, *given, *options)[0] == 0
        return (tmp_path / "page.html").read_text()

    plain = page()
    assert tmp_path.name not in plain
    assert re.search(r"unseen<td.*?66\.7% <small>of 3<.*>seen<td.*?20\.0% <small>of 5<", plain)
    assert re.findall('src="(.*?)"', plain) == ["u2.wav", "u3.wav", "u0.wav", "u1.wav"]
    embedded = page("report_options.audio_minutes=1")
    names, clips = zip(*re.findall(r'(u\d\.wav), .*?src="data:audio/mpeg;base64,(.*?)"', embedded), strict=True)
    assert names == ("u2.wav", "u3.wav", "u0.wav", "u1.wav")
    for name, clip in zip(names, clips, strict=True):
        sounds = [soundfile.read(source)[0] for source in (io.BytesIO(base64.b64decode(clip)), tmp_path / name)]
        heard, said = (np.abs(np.fft.rfft(sound, 1 << 16)) for sound in sounds)
        assert np.corrcoef(heard, said)[0, 1] > 0.95
    asked = page("report_options.absolute_paths=true", "report_options.audio_minutes=0")
    assert (f"{tmp_path}/u0.wav" in asked, "<audio" in asked) == (True, False)


def test_no_input_and_no_file_of_anothers_is_written_over(command, tmp_path):
    test = f"data.test={write_corpus(tmp_path / 'test.jsonl', SAID)}"
    (tmp_path / "a.txt").write_text("test0 do\n")
    (tmp_path / "index.html").write_text("<h1>My site</h1>")
    for _ in range(2):
        assert command(evaluate, "hypotheses=a.txt", test, "out=mine", "report=page.html")[0] == 0
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for arguments, message in [
        ("hypotheses=a.txt baseline=mine/test.hyp.trn out=mine", "test.hyp.trn is an input"),
        ("hypotheses=a.txt baseline=mine out=./mine/", "results.json is an input"),
        ("hypotheses=mine/results.json out=mine", "results.json is an input"),
        ("hypotheses=a.txt report=index.html", "index.html exists"),
    ]:
        status, out, errors = command(evaluate, *arguments.split(), test)
        assert (status, out, message in errors) == (1, "", True)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_scoring_chooses_the_rules_and_saved_results_can_be_scored_by_others(command, tone_model, tmp_path):
    manifest = write_corpus(tmp_path / "u.jsonl", ["do re"])
    manifest.write_text(manifest.read_text().replace("do re", "Do re."))
    (tmp_path / "theirs.txt").write_text("u0 Do re!\n")
    status, out, errors = command(evaluate, f"checkpoint={tone_model}", "data.test=u.jsonl", "device=cpu")
    assert (status, out[:17], "Precision: 32-true." in errors) == (0, "%WER 0.00 [ 0 / 2", True)
    command(evaluate, "hypotheses=theirs.txt", "data.test=u.jsonl", "out=plain")
    out = command(evaluate, f"checkpoint={tone_model}", "data.test=u.jsonl", "scoring=exact", "baseline=plain")[1]
    assert out.startswith("%WER 66.67 [ 2 / 3")
    assert "Baseline WER: 33.33" in out


def test_rows_that_trained_a_checkpoint_count_neither_for_it_nor_for_its_baseline(command, tone_model, tmp_path):
    splits = load_splits(DataConfig(train=str(write_corpus(tmp_path / "t.jsonl", SAID[:2]))), None)
    trained = replace(load_checkpoint(tone_model), training_audio=torch.from_numpy(splits.training_audio))
    save_checkpoint(trained, tmp_path / "a.ckpt")
    (tmp_path / "theirs.txt").write_text("u0\nu1\nu2 fa fa do\nu3 do\n")
    test = write_corpus(tmp_path / "u.jsonl", SAID)
    lines = command(evaluate, "checkpoint=a.ckpt", f"data.test={test}", "baseline=theirs.txt")[1].splitlines()
    assert lines[0].startswith("%WER 0.00 [ 0 / 4,")
    assert {"Left out: 2 utterances with the same audio as training rows.", "Baseline WER: 25.00"} <= set(lines)


def test_confidences_are_scored_and_doubtful_words_are_shaded(command, tone_model, tmp_path):
    manifest = write_corpus(tmp_path / "u.jsonl", SAID)
    soundfile.write(tmp_path / "u0.wav", (speak("do mi")[0] + speak("do fa")[0]) / 2, 16000)
    checkpoint = load_checkpoint(tone_model)
    save_checkpoint(
        replace(checkpoint, traits=replace(checkpoint.traits, calibration=Calibration(1, -3))), tmp_path / "m"
    )
    status, out, _ = command(evaluate, "checkpoint=m", f"data.test={manifest}", "out=ours", "report=page.html")
    saved = json.loads((tmp_path / "ours" / "results.json").read_text())["sets"]["u"]
    assert status == 0
    assert out.endswith("Word confidence: AUC {auc:.3f}, NCE {nce:.3f}\n".format(**saved["confidence"]))
    assert saved["confidence"]["auc"] > 0.8
    doubtful = [f"{each:.2f}" for row in saved["utterances"] for each in row["confidences"] if each < 0.9]
    assert sorted(re.findall(r'<bdi class="doubtful".*?title="(.*?)"', (tmp_path / "page.html").read_text())) == sorted(
        doubtful
    )
    assert doubtful


def test_streams_are_scored_if_the_model_was_trained_for_them(command, tone_model, streaming_tone_model, tmp_path):
    given = f"data.test={write_corpus(tmp_path / 'u.jsonl', SAID)}", "streaming=true"
    assert command(evaluate, f"checkpoint={streaming_tone_model}", *given)[1].startswith("%WER 0.00 [ 0 / 8,")
    assert (
        "needs a model that was trained with model.streaming"
        in command(evaluate, f"checkpoint={tone_model}", *given)[2]
    )
