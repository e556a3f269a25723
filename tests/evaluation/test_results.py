import json
import random
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from asr_app.audio.files import AudioFile
from asr_app.audio.members import Stretch
from asr_app.corpus.utterances import Corpus, Utterance
from asr_app.errors import UserError
from asr_app.evaluation.alignment import align
from asr_app.evaluation.report import render_report
from asr_app.evaluation.result_files import save_results
from asr_app.evaluation.results import Result, Results
from asr_app.evaluation.scoring import Scores, text_counts
from asr_app.metrics import word_errors
from tests.disks import full_after

PAIRS = [
    ("the cat sat", "the cat sat"),
    ("one two three four", "one too four"),
    ("", "noise"),
    ("all gone", ""),
    ("", ""),
    ("<script>alert(1)</script> & more", "<b> & more"),
    ("(uh) { a / b } @ ;; Case * café", "uh { a / b } @ ;; case * cafe"),
]


def results(pairs, name="u{}"):
    rows = []
    for number, (reference, hypothesis) in enumerate(pairs):
        scores = Scores.from_totals(text_counts([hypothesis], [reference])[0])
        speaker = [None, "<i>a-b c"][number % 2]
        rows.append(Result(name.format(number), speaker, 1.0 + number, reference, hypothesis, scores))
    return Results(rows, 0.7)


def test_the_alignment_has_the_counted_errors():
    dice = random.Random(0)
    for longest in [7] * 200 + [30] * 100 + [3000]:
        hypothesis, reference = (dice.choices("abc", k=dice.randint(longest // 8, longest)) for _ in range(2))
        pairs, counts = align(hypothesis, reference), word_errors([" ".join(hypothesis)], [" ".join(reference)])
        assert [[pair[side] for pair in pairs if pair[side]] for side in (0, 1)] == [reference, hypothesis]
        kinds = ["i" if not wanted else "d" if not found else "s" for wanted, found in pairs if wanted != found]
        assert list(map(kinds.count, "ids")) == [counts.insertions, counts.deletions, counts.substitutions]


def test_the_interval_matches_the_binomial_one_for_single_words():
    found = results([("a", "b")] * 80 + [("a", "a")] * 320)
    assert found.interval == pytest.approx((0.2 - 1.96 * 0.02, 0.2 + 1.96 * 0.02), abs=0.005)
    assert results([("", "")]).interval == (0, 0)


def test_json_holds_the_hypotheses_and_counts(tmp_path):
    save_results({"mine": results(PAIRS)}, tmp_path, {"checkpoint": "x"})
    saved = json.loads((tmp_path / "results.json").read_text())["sets"]["mine"]
    assert [(row["reference"], row["hypothesis"]) for row in saved["utterances"]] == PAIRS
    assert saved["words"] == {"insertions": 1, "deletions": 3, "substitutions": 5, "reference_length": 23}
    assert saved["real_time_factor"] == pytest.approx(0.7 / 28)


@pytest.mark.skipif(not shutil.which("sctk"), reason="needs Debian's sctk")
def test_sclite_gives_the_same_totals(tmp_path):
    found = results(PAIRS, "a (b)/{}")
    save_results({"t": found}, tmp_path, {})
    command = "sctk sclite -r t.ref.trn trn -h t.hyp.trn trn -i spu_id -o rsum stdout"
    (line,) = re.findall(r"\| Sum .*", subprocess.check_output(command.split(), cwd=tmp_path, text=True))
    sentences, words, _, *errors, _, wrong = map(int, re.findall(r"\d+", line))
    ours = found.scores.words
    assert (sentences, wrong, words) == (7, found.scores.wrong_sentences, ours.reference_length)
    assert errors == [ours.substitutions, ours.deletions, ours.insertions]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *(name for name, _ in attributes)}

    def handle_data(self, data):
        self.text.append(data)


def test_the_report_escapes_everything_fetches_nothing_and_puts_the_worst_first():
    page = Page(render_report({"<img src=x>": results(PAIRS, "<u>{}")}, "<a href=y>"))
    assert not page.tags & {"script", "img", "a", "i", "u", "link", "src", "href"}
    assert {"<script>alert(1)</script>", "<i>a-b c", "<img src=x>"} <= set(page.text)
    assert re.findall(r"<u>(\d)", "".join(page.text)) == list("6312504")


def test_text_without_spaces_is_scored_and_shown_by_character(tmp_path):
    found = results([("你好 世界", "你好世界"), ("今天天气很好", "今天 天汽很"), ("ok go", "okgo")])
    assert str(found).splitlines()[:3] == [
        "%CER 20.00 [ 3 / 15, 0 ins, 2 del, 1 sub ]",
        "%WER 120.00 [ 6 / 5, 1 ins, 2 del, 3 sub ]",
        "%SER 66.67 [ 2 / 3 ]",
    ]
    assert "interval of the CER: 0.00 to 33.33" in str(found)
    page = Page(render_report({"zh": found}, "run"))
    assert {"CER 20.00%", "气", "汽"} <= set(page.text)
    assert re.findall(r"u(\d), ", "".join(page.text)) == list("120")
    save_results({"zh": found}, tmp_path, {})
    saved = json.loads((tmp_path / "results.json").read_text())["sets"]["zh"]
    assert (saved["wer_interval"], saved["cer_interval"]) == ([1, 2], [0, 1 / 3])


def test_new_results_remove_the_earlier_ones_and_nothing_else(tmp_path):
    save_results({"old.set": results(PAIRS), "both": results(PAIRS)}, tmp_path, {})
    (tmp_path / "mine.hyp.trn").write_text("yes (a-1)\n")
    save_results({"both": results(PAIRS[:1])}, tmp_path, {})
    assert {path.name for path in tmp_path.iterdir()} == {
        "both.ref.trn",
        "both.hyp.trn",
        "mine.hyp.trn",
        "results.json",
    }
    assert (tmp_path / "both.ref.trn").read_text() == "the cat sat (unknown-1-u0)\n"


@pytest.mark.parametrize("name", ["results.json", "test.hyp.trn", "test.ref.trn"])
@pytest.mark.parametrize("content", ["yes (a-1)\n", '{"sets": {"test": {"wer": 0.1}}}', '{"sets": {}}', "[1]"])
def test_a_file_that_was_edited_or_is_another_tools_is_never_replaced(tmp_path, name, content):
    save_results({"test": results(PAIRS)}, tmp_path, {})
    (tmp_path / name).write_text(content)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(UserError, match="would be overwritten"):
        save_results({"test": results(PAIRS[:1])}, tmp_path, {})
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_rows_that_trained_do_not_count_unless_they_are_all_that_was_asked_for():
    corpus = Corpus(Utterance(name, AudioFile(name), "a b", 1.0, "row") for name in ("seen", "new"))
    corpus.heard = np.array([True, False])
    partly = Results.of(corpus, ["a b", "a x"], str)
    assert ([u.id for u in partly.utterances], partly.heard, partly.scores.words.rate) == (["new"], ["seen"], 0.5)
    assert "Left out: 1 utterances with the same audio as training rows." in str(partly)
    wholly = Results.of(corpus.select([0]), ["a b"], str)
    assert "Not a test score" in str(wholly)
    assert Results.together([wholly, partly]).scores == partly.scores


def test_a_player_links_to_its_segment_and_a_shards_member_has_none():
    audio = [AudioFile("/data/talk #1.wav", 1.5, 2), AudioFile("/data/a.tar", member=Stretch("a.wav", 0, 9))]
    found = Results.of(Corpus(Utterance("u", each, "a", 2.0, "row") for each in audio), ["a", "b"], str)
    page = render_report({"test": found}, "run", Path("/data/reports"))
    assert re.findall('src="(.*?)"', page) == ["../talk%20%231.wav#t=1.500,3.500"]


def test_a_full_disk_is_an_error_and_leaves_the_earlier_results_whole(tmp_path):
    save_results({"old": results(PAIRS[:1])}, tmp_path, {})
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(UserError, match=r"results\.json cannot be written"), full_after(1000):
        save_results({"new": results(PAIRS)}, tmp_path, {})
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_comparison_is_paired():
    """Two systems that differ in 3 of 100 utterances. A resample holds none of those with probability 0.97 ** 100."""
    theirs = [("a b", "a b" if place % 2 else "x y") for place in range(100)]
    ours = [("a b", "a y") if place in (0, 2, 4) else pair for place, pair in enumerate(theirs)]
    versus = replace(results(ours), baseline=results(theirs)).comparison
    assert (versus.baseline, versus.difference) == (0.5, pytest.approx(-0.015))
    assert versus.probability_of_improvement == pytest.approx(1 - 0.97**100, abs=0.015)
    assert versus.interval == pytest.approx((-7 / 200, 0), abs=1 / 199)
    assert replace(results(ours), baseline=results(ours)).comparison.interval == (0, 0)
