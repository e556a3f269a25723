"""Small configs, models, batches and corpora."""

import copy
import functools
import json
from dataclasses import asdict

import soundfile
import torch
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from asr_app.audio.files import load_audio
from asr_app.batching.batch import Batch
from asr_app.checkpoint.file import Checkpoint
from asr_app.cli.settings import parse
from asr_app.conf import FOLDER
from asr_app.corpus.demo import demo_corpus
from asr_app.model.transducer import Transducer
from asr_app.text.tokenizer import build_tokenizer
from asr_app.training.recipe import Recipe

MICRO = [
    "model=tiny",
    "model.features.mel_bins=20",
    "model.encoder={subsampling_channels:4,layers:1,width:16,heads:2,feedforward:16,conv_kernel:3,dropout:0.1}",
    "model.predictor.width=8",
    "model.joiner.width=16",
]


@functools.cache
def recipe(*overrides):
    """Hydra takes most of a second, so it composes only the groups, once. Single keys are then set here."""
    is_key = {override: "." in override.partition("=")[0] or "={" in override for override in overrides}
    by_hydra = [override for override in overrides if override[0] in "+~" or not is_key[override]]
    tree = copy.deepcopy(_composed(*by_hydra))
    for override in (override for override in overrides if override not in by_hydra):
        _merge(tree, _as_tree(override))
    return parse(OmegaConf.create(tree), Recipe)


@functools.cache
def _composed(*overrides):
    with initialize_config_dir(FOLDER, version_base="1.3"):
        return OmegaConf.to_container(compose("train", list(overrides)))


@functools.cache
def _as_tree(override):
    parsed = OverridesParser.create().parse_override(override)
    return functools.reduce(lambda inner, name: {name: inner}, reversed(parsed.key_or_group.split(".")), parsed.value())


def _merge(tree, changes):
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(tree.get(key), dict):
            _merge(tree[key], value)
        else:
            tree[key] = copy.deepcopy(value)


def micro_model(*overrides, vocabulary=12):
    settings = recipe(*MICRO, *overrides)
    return Transducer(settings.model.architecture(), vocabulary, settings.loss.heads()), settings


def random_batch(samples=(9000, 4100, 700), labels=(5, 0, 3), vocabulary=12):
    pad = torch.nn.utils.rnn.pad_sequence
    waveforms = pad([0.1 * torch.randn(count) for count in samples], batch_first=True)
    targets = pad([torch.randint(1, vocabulary, (count,)) for count in labels], batch_first=True)
    names = tuple(f"u{index}" for index in range(len(samples)))
    return Batch(waveforms, torch.tensor(samples), targets, torch.tensor(labels), names, names)


def write_manifest(path, indices, edit=str):
    """Writes those of the demo's training sentences as WAV files, and a manifest of them."""
    corpus, rows = demo_corpus("train"), []
    for index in indices:
        soundfile.write(path.parent / f"{index}.wav", load_audio(corpus[index].audio, 16000).numpy(), 16000)
        rows.append(json.dumps({"audio_filepath": f"{index}.wav", "text": edit(corpus[index].text)}) + "\n")
    path.write_text("".join(rows))
    return path


def micro_checkpoint(*overrides, texts=("ab ba", "abc cab")):
    """An untrained model, which writes something for noise."""
    settings = recipe(*MICRO, *overrides)
    tokenizer, heads = build_tokenizer(settings.tokenizer, texts), settings.loss.heads()
    weights = dict(Transducer(settings.model.architecture(), len(tokenizer), heads).state_dict())
    return Checkpoint(
        settings.model.architecture(), heads, tokenizer, settings.text, asdict(settings.decoding), {}, weights
    )
