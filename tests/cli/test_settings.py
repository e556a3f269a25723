import copy
import itertools
import re
from dataclasses import asdict
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from asr_app.cli.overrides import as_meant
from asr_app.cli.schemas import AlignmentSettings, EvaluationSettings, ExportSettings, TranscriptionSettings
from asr_app.cli.settings import parse
from asr_app.cli.train_arguments import with_default_experiment
from asr_app.errors import UserError
from asr_app.model.transducer import Transducer
from asr_app.training.config import flatten
from asr_app.training.recipe import Recipe
from tests.factories import recipe

ROOT = Path(__file__).parents[2]
OPTIONS = sorted(f"{path.parent.name}={path.stem}" for path in (ROOT / "conf").glob("*/*.yaml"))


# What each option sets that its group's other options do not. Most name themselves.
NAMED_BY = {
    "loss": "kind",
    "optimizer": "kind",
    "decoding": "kind",
    "logger": "kind",
    "precision": "name",
    "wer": "device",
}
EFFECTS = {
    "callbacks=early_stopping": ("callbacks.early_stopping.monitor", "valid/wer"),
    "callbacks=none": ("callbacks.early_stopping.monitor", None),
    "data=files": ("data.corpus", None),
    "experiment=student": ("model.streaming", "dynamic"),
    "trainer=ddp": ("trainer.devices", "auto"),
    "trainer=default": ("trainer.devices", 1),
    **{
        f"model={name}": ("model.encoder.width", width)
        for name, width in (("tiny", 96), ("small", 128), ("medium", 256), ("large", 512))
    },
}


@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_of_every_group_takes_effect(option):
    group, name = option.split("=")
    key, value = EFFECTS.get(option, (f"{group}.{NAMED_BY[group]}" if group in NAMED_BY else "data.corpus", name))
    assert flatten(asdict(recipe(option))).get(key) == value


def test_a_config_written_for_the_first_release_still_reads():
    newer = {"logger", "callbacks", "schedule", "freeze", "lr_scales", "settings", "val_check_interval", "compile"}
    newer |= {"limit_train_batches", "limit_val_batches", "fast_dev_run", "profiler", "strategy"}
    newer |= {"adaptation", "durations", "sigma", "lm", "lm_weight", "lm_bonus"}

    def older(tree):
        return {
            key: older(value) if isinstance(value, dict) else value for key, value in tree.items() if key not in newer
        }

    config = older(recipe("run_dir=x").settings())
    del config["model"]["encoder"]["kind"]
    assert parse(OmegaConf.create(config), Recipe) == recipe("run_dir=x")


@pytest.mark.parametrize(
    ("typed", "key", "value"),
    [
        ("run_dir=2025_01_15", "run_dir", "2025_01_15"),
        ("run_dir=1.10", "run_dir", "1.10"),
        ("run_dir=1e3", "run_dir", "1e3"),
        ("run_dir=./true", "run_dir", "./true"),
        ("text.language=no", "text.language", "no"),
        ("data.columns.text=True", "data.columns.text", "True"),
        ("decoding.hotwords=[yes,no,true]", "decoding.hotwords", ["yes", "no", "true"]),
        *((f"adaptation.cache={word}", "adaptation.cache", False) for word in ("false", "No", "off", "0")),
        *((f"adaptation.cache={word}", "adaptation.cache", True) for word in ("TRUE", "yes", "on")),
        ("adaptation.cache=./off", "adaptation.cache", "./off"),
        ('run_dir="1.10"', "run_dir", "1.10"),
        ("data.train=[2024_01,'a, b',c]", "data.train", ["2024_01", "a, b", "c"]),
        ("decoding.hotwords=[1.50,new york]", "decoding.hotwords", ["1.50", "new york"]),
        ("data.test=null", "data.test", None),
        ("batch.max_cells=1_000", "batch.max_cells", 1000),
        ("trainer.val_check_interval=1", "trainer.val_check_interval", 1),
    ],
)
def test_text_stays_as_it_was_typed(typed, key, value):
    assert repr(flatten(asdict(recipe(*as_meant([typed], Recipe))))[key]) == repr(value)


@pytest.mark.parametrize(
    ("name", "schema", "required", "paths"),
    [
        ("train", Recipe, "", "run_dir init_from data.train data.root tokenizer.model augmentation.noise decoding.lm"),
        ("evaluate", EvaluationSettings, "checkpoint=x", "checkpoint out report baseline data.test decoding.hotwords"),
        ("transcribe", TranscriptionSettings, "checkpoint=x audio=y", "audio out"),
        ("align", AlignmentSettings, "checkpoint=x audio=y text=z", "text"),
        ("export", ExportSettings, "checkpoint=x out=y", "out"),
    ],
)
def test_no_path_is_read_from_a_boolean(name, schema, required, paths):
    with initialize_config_module("asr_app.conf", version_base="1.3"):
        composed = compose(name, required.split())
    for key, value in itertools.product(paths.split(), ["false", "True", "no", "OFF", "yes", "on", False]):
        config = copy.deepcopy(composed)
        OmegaConf.update(config, key, value)
        with pytest.raises(UserError, match=f"^{key} takes a path or a name, not true or false"):
            parse(config, schema)


def test_model_sizes_run_from_tiny_to_librispeech_scale():
    models = (
        Transducer(recipe(f"model={name}").model.architecture(), 500) for name in ("tiny", "small", "medium", "large")
    )
    tiny, small, medium, large = (sum(weight.numel() for weight in model.parameters()) / 1e6 for model in models)
    assert tiny < 0.5 < small < 2 < 25 < medium < 35 < 60 < large


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+trainer.max_epoch=3", "trainer.max_epoch is not a config key; did you mean trainer.max_epochs?"),
        ("+colour=red", "colour is not a config key"),
        ("~optimizer.lr", "optimizer.lr is missing"),
        ("seed=soon", "seed must be a whole number, not 'soon'"),
        ("trainer.max_epochs=0", "trainer.max_epochs must be positive"),
        ("trainer.max_epochs=null", "would never end"),
        ("trainer.devices=many", "trainer.devices must be a positive count or auto"),
        ("optimizer.lr=nan", "optimizer.lr must be positive"),
        ("model.encoder.heads=5", "must be a multiple of twice its heads"),
        ("model.predictor.kind=gru", "choose one of: stateless, lstm"),
        ("augmentation.speeds=[3]", "augmentation.speeds must list factors"),
        ("augmentation.mix_probability=2", "augmentation.mix_probability must be from 0 to 1"),
        ("trainer.devices=[1,1]", "must list different GPUs"),
        ("trainer.limit_val_batches=0", "trainer.limit_val_batches must be 1 or more batches"),
        ("trainer.val_check_interval=1.5", "or a share above 0 and up to 1.0, not 1.5"),
        ("+optimizer.lr_scales.encoder=0", "must be a positive number"),
        ("batch=8", "batch is a section; set one of its keys, such as batch.max_seconds"),
        ("run_dir=${nowhere}", "run_dir: Interpolation key 'nowhere' not found"),
    ],
)
def test_a_bad_setting_is_named(override, message):
    with pytest.raises(UserError, match=re.escape(message)):
        recipe(override)


def test_numbers_are_read_as_they_were_meant():
    settings = recipe("run_dir=2024", "batch.max_cells=1e5", "optimizer.lr=1")
    assert (settings.run_dir, repr(settings.batch.max_cells), repr(settings.optimizer.lr)) == ("2024", "100000", "1.0")


@pytest.mark.parametrize(
    ("typed", "run"),
    [
        ("", "experiment=demo"),
        ("-m seed=1,2", "-m experiment=demo seed=1,2"),
        ("--cfg job", "experiment=demo --cfg job"),
        ("data.train=a.jsonl", "data.train=a.jsonl"),
        ("experiment=an4", "experiment=an4"),
        ("data.test=a.jsonl", "data.test=a.jsonl"),
        ("data.test=null", "experiment=demo data.test=null"),
    ],
)
def test_the_demo_runs_unless_data_is_chosen(typed, run):
    assert with_default_experiment(typed.split()) == run.split()


def keys(tree, prefix=""):
    for key, value in tree.items():
        yield from keys(value, f"{prefix}{key}.") if value and isinstance(value, dict) else [prefix + key]


def test_the_manual_lists_exactly_the_keys_that_exist():
    with initialize_config_module("asr_app.conf", version_base="1.3"):
        commands = [
            parse(compose("evaluate", ["checkpoint=x", "precision=auto"]), EvaluationSettings),
            parse(compose("transcribe", ["checkpoint=x", "audio=y", "precision=auto"]), TranscriptionSettings),
            parse(compose("align", ["checkpoint=x", "audio=y", "text=z", "precision=auto"]), AlignmentSettings),
            parse(compose("export", ["checkpoint=x", "out=y"]), ExportSettings),
        ]
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "config.md").read_text().split("## Keys")[1], re.MULTILINE)
    existing = {key for settings in (*map(recipe, OPTIONS), *commands) for key in keys(asdict(settings))}
    assert {key for row in rows for key in re.findall("`(.*?)`", row)} == existing - {"_chosen"}
