import json

import pytest

from asr_app.audio.files import AudioFile
from asr_app.corpus.config import DataConfig
from asr_app.corpus.splits import load_test_set
from asr_app.corpus.utterances import Corpus, Utterance
from asr_app.errors import UserError
from asr_app.evaluation.matching import score_file
from asr_app.evaluation.result_files import save_results
from asr_app.text.normalizer import TextNormalizer
from tests.corpus.corpora import write_audio, write_manifest

SAID = {"a/u 1.wav": "One, two", "a/u2.wav": "three (four)", "b/u3.wav": "five"}
HEARD = ["one too", "three four", ""]


def corpus(said):
    return Corpus(Utterance(name, AudioFile(f"/data/{name}"), text, 1.0, "row") for name, text in said.items())


def scored(tmp_path, text, said=SAID, encoding="utf-8"):
    (tmp_path / "found").write_bytes(text.encode(encoding))
    return score_file(tmp_path / "found", {"test": corpus(said)}, TextNormalizer())["test"]


@pytest.mark.parametrize(
    "text",
    [
        "u3\t\n/data/a/u 1.wav\tone too\nA/U2\tTHREE FOUR",
        "one too (u 1)\n;; a comment\nthree (four) (u2)\n(u3)",
        "<s> one too </s> (u 1 -95)\nthree <sil> four (u2 -3012)\n(u3 0)",
        'u 1,one too\nu2,"three, four"\nu3,',
        'Run 7\n;;\nUtterance ID;Text;Hypothesis\nu3;five;\nu2;x;"three\nfour"\n;;\nu 1;x;One too!',
        'path\tsentence\n..\\a\\u 1.flac\t"one too\nu2.wav\tthree four\nu3.wav',
        '{"audio_filepath": "/else/a/u 1.wav", "text": "x", "pred_text": "one too"}\n{"id": "u2", "pred_text": "three four"}\n{"audio": "u3.wav", "pred_text": null}',  # noqa: E501
        'id\ttext\nu 1\t"one\ntoo"\nu2\tthree four\nu3\t',
        '// run 7\n{"id": "u 1", "text": "one too"}\n{"id": "u2", "text": "three four"}\n{"id": "u3", "text": ""}',
        json.dumps({"u 1": "one too", "u2": "three four", "u3": ""}, indent=1),
        json.dumps([{"id": name, "hyp": text} for name, text in zip(SAID, HEARD, strict=True)], indent=1),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_each_format_gives_the_same_results(tmp_path, text, encoding):
    results = scored(tmp_path, text.replace("\n", "\r\n"), encoding=encoding)
    assert [utterance.hypothesis for utterance in results.utterances] == HEARD
    assert (results.missing, results.extra, results.scores.words.errors) == ([], [], 2)


@pytest.mark.parametrize(
    ("header", "row", "column"),
    [
        *((f"id,text,{name}", "{0},{1},{2}", name) for name in ("predictions", "Predicted Transcript", "hyps")),
        (",id,reference,text,speaker,Conf.", "7,{0},{1},{2},ann,0.93", "text"),
        ("", '{{"id": "{0}", "sentence": "{1}", "predicted_transcription": "{2}"}}', "predicted_transcription"),
        ("", '{{"audio": "{0}", "text": "{2}", "score": -1.5, "words": [], "language": "en"}}', "text"),
    ],
)
def test_the_hypotheses_are_scored_and_never_the_references_and_their_column_is_named(tmp_path, header, row, column):
    rows = map(row.format, SAID, ["one two", "three four", "five"], HEARD)
    results = scored(tmp_path, "\n".join([header, *rows]))
    assert results.scores.words.errors == 2
    assert f"Scored column: {column}" in str(results).splitlines()


def test_a_row_that_lacks_its_hypothesis_is_not_scored_by_its_reference(tmp_path):
    rows = [{"id": "u2", "text": "three four", "pred_text": "three four"}, {"id": "u3", "text": "five"}]
    results = scored(tmp_path, "\n".join(map(json.dumps, rows)))
    assert (results.missing, results.scores.words.deletions) == (["a/u 1.wav", "b/u3.wav"], 3)


def test_missing_and_extra_ids_are_named_and_the_missing_count_as_deleted(tmp_path, log):
    results = scored(tmp_path, "u2 three four (laughs)\nc/u3 five\n007 hello")
    assert (results.missing, results.extra) == (["a/u 1.wav", "b/u3.wav"], ["c/u3", "007"])
    assert "[ 4 / 5, 1 ins, 3 del, 0 sub ]" in str(results)
    assert str(results).endswith("Hypotheses: 2 missing, 2 extra")
    assert ": a/u 1.wav, b/u3.wav." in log.text
    assert ": c/u3, 007." in log.text


def test_our_own_files_are_read_back_by_set(tmp_path):
    results = scored(tmp_path, "u 1\tone too\nu2\tthree four\nu3\t")
    other = scored(tmp_path, "u 1\tx\nu2\ty\nu3\tz")
    save_results({"clean": results, "noisy": other}, tmp_path, {})
    both = score_file(tmp_path, {"noisy": corpus(SAID), "clean": corpus(SAID)}, TextNormalizer())
    assert (both["clean"].utterances, both["noisy"].utterances) == (results.utterances, other.utterances)
    alone = score_file(tmp_path, {"noisy": corpus(SAID)}, TextNormalizer())["noisy"]
    assert alone.utterances == other.utterances
    assert scored(tmp_path, (tmp_path / "clean.hyp.trn").read_text()).utterances == results.utterances


def test_segments_of_one_file_are_told_apart_by_their_offsets(tmp_path):
    rows = [{"audio_filepath": "talk.wav", "offset": offset, "text": text} for offset, text in ((2.50, "b"), (0, "a"))]
    results = scored(tmp_path, "\n".join(map(json.dumps, rows)), {"talk.wav@0": "a", "talk.wav@2.5": "b"})
    assert (results.scores.words.errors, results.extra) == (0, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 yes", r"line 1: 1 fits both a/1.wav \(row\) and b/1.wav"),
        ("a/1 yes\na/1.wav no", "line 2: a/1.wav has another hypothesis already"),
        ("yes\nno", "no id in .* is in the test set"),
        ("a/1 1 0.50 0.20 yes 0.9", "is a CTM"),
        ("id,text\na/1,yes,no", "line 2: there are more cells"),
        ("id,text,whisper\na/1,yes,no", "which of 'text', 'whisper' holds the hypotheses"),
        ("id,text,model_b\na/1,yes,\nb/1,no,", "which of 'text', 'model_b' holds"),
        ("id,text,heard\na/1,12,13", "which of 'text', 'heard' holds"),
        ("id,text,transcript\na/1,yes,no", "which of 'text', 'transcript' holds"),
        ("id,text,text\na/1,yes,no", "'text' and 'text' could each be meant"),
        ("id,text,\na/1,yes,no", "line 2: there are more cells"),
        ("id,reference\na/1,yes", "which of 'id', 'reference' holds"),
        ('{"id": "a/1", "text": "yes", "result": {"text": "no"}}', "which of 'text', 'result' holds"),
        *((f"a/1{gap}yes{gap}0.93", "line 1: there is more than an id and a text") for gap in ("\t", ",", ";", " | ")),
        ("a/1\tyes\tyet", "more than an id and a text"),
        ("a/1 yes\t0.93", "more than an id and a text"),
        ("a/1 yes 0.93\nb/1 no 0.5", "may be a score"),
        ("a/1 -12.5 yes\nb/1 -3.0 no", "may be a score"),
        ("id,hyp,prediction\na/1,yes,no", "'hyp' and 'prediction' could each be meant"),
        ('{"id": "a/1", "text": "yes"}\n{"id": "b/1", "te', "line 2: this is not JSON"),
        ('{"id": "a/1", "text": ["yes"]}', "must be strings"),
        ("\n\n", "holds no hypotheses"),
        ("id,hypothesis\n", "holds no hypotheses"),
    ],
)
def test_an_unclear_file_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        scored(tmp_path, text, {"a/1.wav": "yes", "b/1.wav": "no"})


TWO = {"u1": "call the office now", "u2": "thank you very much"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,text,label\nu1,call the office now,call the offers now\nu2,thank you very much,thank you", "nearly does"),
        ('{"id": "u1", "output": "call the office now", "response": "call the offers now"}', "nearly does"),
        ('{"id": "u1", "text": "call the office now", "alternatives": [{"text": "call the off now"}]}', "nearly"),
        ('{"id": "u1", "text": "call the office now", "segments": ["call the", "off is now"]}', "nearly"),
        ('{"id": "u1", "output": "call the office now", "predict": "call"}', "could each be meant"),
        ("u1,\"['call', 'the']\"\nu2,\"['thank']\"", "a list or an object"),
        ('u1\t{"text": "call the"}\nu2\t{"text": "thank"}', "a list or an object"),
        ("u1 call the (0.93)\nu2 thank you (0.8)", "a score or a time"),
        ("u1 call the 93%\nu2 thank you 80%", "a score or a time"),
        ("u1\tcall the,0.93\nu2\tthank you,0.8", "a score or a time"),
        ("u1 call the -1234\nu2 thank you -88", "a score or a time"),
        ("u1 [00:00:00.000 --> 00:00:02.000] call\nu2 [00:00:00.000 --> 00:00:01.000] thank", "a score or a time"),
        ("id speaker hypothesis\nu1 ann call the\nu2 ann thank you", "spaces part its 3 columns"),
    ],
)
def test_what_would_give_a_false_score_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        scored(tmp_path, text, TWO)


def test_a_system_that_is_always_right_is_scored_but_the_references_own_files_are_not(tmp_path):
    right = [{"id": name, "text": text, "speaker": "ann"} for name, text in TWO.items()]
    assert scored(tmp_path, json.dumps(right), TWO).scores.words.errors == 0
    beams = [row | {"words": row["text"].split(), "alternatives": [{"text": row["text"][:-1]}]} for row in right]
    assert scored(tmp_path, json.dumps(beams), TWO).scores.words.errors == 0
    rows = [
        {"id": name, "audio_filepath": str(write_audio(tmp_path / f"{name}.wav")), "text": TWO[name]} for name in TWO
    ]
    for name, more in (("plain", lambda row: {}), ("nemo", lambda row: {"pred_text": row["text"]})):
        write_manifest(tmp_path / f"{name}.jsonl", [row | more(row) for row in rows])
    sets = {name: {"test": load_test_set(DataConfig(test=f"{tmp_path}/{name}.jsonl"))} for name in ("plain", "nemo")}
    save_results(score_file(tmp_path / "nemo.jsonl", sets["nemo"], TextNormalizer()), tmp_path / "out", {})
    assert score_file(tmp_path / "out/test.hyp.trn", sets["plain"], TextNormalizer())["test"].scores.words.errors == 0
    for name in ("plain.jsonl", "out/test.ref.trn"):
        with pytest.raises(UserError, match="holds the references themselves"):
            score_file(tmp_path / name, sets["plain"], TextNormalizer())
