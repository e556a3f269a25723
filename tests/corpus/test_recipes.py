"""The data code as the train and evaluate commands use it."""

import re
import shutil

import pytest
from hydra import compose, initialize_config_module

from asr_app.cli.evaluation import EvaluationSettings, run_evaluation
from asr_app.cli.settings import parse
from asr_app.errors import UserError
from asr_app.training.callbacks.hints import size_advice
from asr_app.training.recipe import Recipe
from asr_app.training.run import train
from tests.corpus.corpora import good_rows, read_report, write_librispeech, write_manifest

ON_CPU = ("trainer.accelerator=cpu", "precision=32-true")


def settings(*overrides, name="train", schema=Recipe):
    with initialize_config_module("asr_app.conf", version_base="1.3"):
        return parse(compose(name, list(overrides)), schema)


def quietly(*progress):
    pass


@pytest.mark.parametrize(
    ("experiment", "utterances", "size"),
    [
        ("librispeech_100", 4, ["model.encoder.layers=1"]),
        pytest.param("librispeech_960", 8, ["model.encoder.layers=1"], marks=pytest.mark.slow),
        pytest.param("librispeech_100", 4, [], marks=pytest.mark.slow),
        pytest.param("librispeech_960", 8, [], marks=pytest.mark.slow),
    ],
)
def test_a_librispeech_recipe_trains_and_scores(tmp_path, log, experiment, utterances, size):
    sets = {
        "train-clean-100": [1, 2],
        "train-clean-360": [3],
        "train-other-500": [4],
        "dev-clean": [5],
        "test-clean": [6],
    }
    for name, speakers in sets.items():
        write_librispeech(tmp_path / "LibriSpeech", name, speakers)
    overrides = (f"experiment={experiment}", f"data.root={tmp_path}", f"run_dir={tmp_path}/run", "trainer.max_steps=2")
    scores = train(settings(*overrides, *size, *ON_CPU), quietly, {}).test.scores
    assert (scores.sentences, scores.words.reference_length) == (2, 6)
    assert f"training set has {utterances} utterances" in log.text
    assert re.search(r"step 2: training loss \d", log.text)


@pytest.mark.parametrize("hours", [100, 960])
def test_the_advice_for_a_large_corpus_is_what_its_recipe_sets(hours):
    sizes, experiment, data = re.search(r"(model=\S+ \S+ \S+).*(experiment=\S+) (\S+)", size_advice(hours)).groups()
    advised, recipe = settings(*sizes.split()), settings(experiment, data, "data.train=mine")
    assert experiment == f"experiment=librispeech_{hours}"
    assert (advised.model, advised.tokenizer) == (recipe.model, recipe.tokenizer)
    assert recipe.data.corpus is None
    assert size_advice(1) is None


def test_a_run_lists_bad_rows_resumes_after_its_corpus_moves_and_refuses_other_data(tmp_path, log, capsys):
    def run(folder, steps):
        data = (f"data.train=[{folder}/m.jsonl]", f"data.test={folder}/test.jsonl", "text.case=upper", "model=tiny")
        return train(
            settings(*data, f"run_dir={tmp_path}/run", f"trainer.max_steps={steps}", *ON_CPU), quietly, {}
        ).test.scores

    old, new, report = tmp_path / "old", tmp_path / "new", tmp_path / "run" / "data_problems.tsv"
    rows = [*good_rows(old, 10), {"audio_filepath": "absent.wav", "text": "x"}]
    write_manifest(old / "m.jsonl", rows)
    write_manifest(old / "test.jsonl", good_rows(old, 2, "test"))
    run(old, 1)
    shutil.move(old, new)
    scores = run(new, 2)
    assert "Resuming" in log.text
    assert [listed["row"] for listed in read_report(report)] == [f"{new}/m.jsonl, line 11"]
    evaluation = settings(
        f"checkpoint={tmp_path}/run",
        f"data.test={new}/test.jsonl",
        "device=cpu",
        name="evaluate",
        schema=EvaluationSettings,
    )
    run_evaluation(evaluation, quietly)
    assert capsys.readouterr().out.startswith(str(scores))
    assert scores.words.reference_length == 4
    write_manifest(new / "m.jsonl", rows[:5])
    with pytest.raises(UserError, match=r"data\.train was 9 utterances"):
        run(new, 3)
    assert len(read_report(report)) == 1
