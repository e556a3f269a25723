"""The rules of training that depend on what was typed, and not only on the resulting config."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hydra.conf import HydraConf
from hydra.types import RunMode

from asr_app.cli.overrides import key_of
from asr_app.errors import UserError
from asr_app.model.config import TRANSFORMER
from asr_app.paths import user_path
from asr_app.pretrained.hub import is_transformers_model
from asr_app.training.recipe import Recipe

_CHOOSES_DATA = ("experiment", "data", "data.corpus", "data.root", "data.train", "--config-name", "-cn")
_SCORES_DATA = ("data.valid", "data.test")
_TRANSFORMERS_OWN = ("model.encoder.", "model.features", "model.streaming")


def with_default_experiment(arguments: Sequence[str]) -> list[str]:
    """A command line that names no data gets the demo. Its help shows the defaults that the demo would hide."""
    for argument in arguments:
        key = key_of(argument)
        if key in (*_CHOOSES_DATA, "--help", "-h") or (key in _SCORES_DATA and not argument.endswith("=null")):
            return list(arguments)
    # argparse wants the overrides in one run, so this goes beside the first.
    place = next((i for i, word in enumerate(arguments) if "=" in word and not word.startswith("-")), 0)
    return [*arguments[:place], "experiment=demo", *arguments[place:]]


def check_overrides(recipe: Recipe, overrides: Sequence[str]) -> None:
    """Refuses those that would have no effect."""
    if recipe.data.train is None and recipe.data.corpus is None and recipe.data.root is None:
        raise UserError(
            "there is no training set; give data.train=PATH. To score a trained model, use python -m asr_app.evaluate"
        )
    # What a transformers model leaves open is known only once it is read. A run resumes without its source.
    source = recipe.init_from
    inherited: list[str] = []
    if source is not None and not is_transformers_model(source) and user_path(source).exists():
        inherited = ["model", "tokenizer", "text"] if recipe.init_tokenizer == "keep" else ["model"]
    for key in map(key_of, overrides):
        if (section := key.split(".")[0]) in inherited and key != "model.durations":
            remedy = "remove it" if section == "model" else "remove it, or add init_tokenizer=new"
            raise UserError(f"{key} has no effect, as init_from takes the {section} from its checkpoint; {remedy}")
        is_general = key.startswith(("model.encoder.kind", "model.encoder.settings"))
        if recipe.model.encoder.kind != TRANSFORMER and key.startswith(_TRANSFORMERS_OWN) and not is_general:
            raise UserError(
                f"{key} has no effect on the encoder kind {recipe.model.encoder.kind!r}, which takes only "
                "+model.encoder.settings.NAME=VALUE"
            )


def for_sweep(recipe: Recipe, hydra: HydraConf) -> Recipe:
    """Gives each job of a sweep its own folder."""
    if hydra.mode != RunMode.MULTIRUN:
        return recipe
    from asr_app.hardware.devices import choose_device
    from asr_app.training.launch.cluster import find_layout

    layout = find_layout(recipe.trainer, choose_device("trainer.accelerator", recipe.trainer.accelerator))
    if layout.devices * layout.nodes > 1:
        raise UserError("--multirun takes one device, as each further rank would repeat the sweep; run each job alone")
    return replace(recipe, run_dir=str(Path(recipe.run_dir) / str(hydra.job.num)))
