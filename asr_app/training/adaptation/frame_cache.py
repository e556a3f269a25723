"""Keeps on disk what an encoder's frozen part makes of each utterance, so that later epochs and runs skip that part."""

import hashlib
import json
import logging
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asr_app.audio.files import load_audio
from asr_app.augmentation.config import AugmentationConfig
from asr_app.augmentation.speed import perturb_speed
from asr_app.batching.batch import Batch, pad_rows
from asr_app.batching.config import BatchConfig
from asr_app.batching.plan import plan_batches
from asr_app.corpus.splits import Splits
from asr_app.corpus.utterances import Corpus
from asr_app.errors import UserError
from asr_app.model.encoders.layers import product_dtype
from asr_app.model.encoders.pretrained import PretrainedEncoder
from asr_app.model.transducer import Transducer
from asr_app.paths import cache_folder, user_path
from asr_app.progress import LoggedProgress
from asr_app.training.config import AdaptationConfig

log = logging.getLogger(__name__)

_VERSION = 2  # Raise it when the same weights and samples would give another state.
_GROUP = BatchConfig(max_seconds=24, max_cells=1)  # A CPU encodes one short utterance at half the speed.
_REMEDY = "Set adaptation.cache to a folder on another disk, or to false; the run then resumes from its last checkpoint"


class FrameCache:
    """A file is named by all that it depends on, and appears whole, so ranks and runs share the folder with no lock.

    Utterances are encoded in groups that the corpora alone decide, and rounded to fp16 before their first use. So a run
    gives the same result whatever it finds here.
    """

    def __init__(
        self, encoder: PretrainedEncoder, settings: dict[str, object], root: Path, corpora: Sequence[Corpus]
    ) -> None:
        self._encoder, self._settings, self._root, self._corpora = encoder, settings, root, corpora
        self._lower = encoder.lower_weights()
        self._folders: dict[tuple[torch.dtype, ...], Path] = {}
        # A new best checkpoint stands beside the old one, and the others hold an average and two moments.
        self._reserve = sum(4 * w.numel() * (12 if w.requires_grad else 2) for w in encoder.parameters())

    def encode(self, batch: Batch, augmentation: AugmentationConfig | None = None) -> tuple[Tensor, Tensor, Batch]:
        """As `Transducer.encode`, from the host. Also gives the batch, its targets joined as the frames are."""
        if any(weight.requires_grad for weight in self._lower.values()):
            raise UserError(
                "a part of the encoder has been thawed, but its outputs are cached; set adaptation.cache=false"
            )
        speeds = augmentation.speeds if augmentation else [1.0]
        speed = speeds[int(torch.randint(len(speeds), ()))] if augmentation else 1.0
        rows = zip(batch.waveforms, batch.waveform_lengths.tolist(), strict=True)
        states, lengths = pad_rows([self._state(row[:length], speed, speeds).float() for row, length in rows])
        inner = replace(batch, waveforms=states, waveform_lengths=lengths)
        inner = inner.sometimes_joined(augmentation.join_probability if augmentation else 0).to(self._weight.device)
        with self._encoder.augmenting(augmentation) if augmentation else nullcontext():
            encoded, lengths = self._encoder.upper(inner.waveforms, inner.waveform_lengths)
        return encoded, lengths, replace(batch, targets=inner.targets, target_lengths=inner.target_lengths)

    @property
    def _weight(self) -> Tensor:
        return next(self._encoder.pretrained.parameters())

    @cached_property
    def _groups(self) -> dict[str, Corpus]:
        """By the name of an utterance's samples, those that it is encoded with."""
        groups: dict[str, Corpus] = {}
        show = LoggedProgress()
        for corpus in self._corpora:
            plan = plan_batches(corpus.durations, np.zeros(len(corpus), dtype=int), _GROUP, frame_rate=0.0)
            for done, group in enumerate(map(corpus.select, plan)):
                show("Indexing the cache", done, len(plan))
                for name in self._clips(group):
                    groups.setdefault(name, group)
        return groups

    def _clips(self, group: Corpus) -> dict[str, Tensor]:
        clips = (load_audio(utterance.audio, self._encoder.sample_rate) for utterance in group)
        return {_name_of(clip): clip for clip in clips}

    def _path(self, name: str, speed: float) -> Path:
        return self._folder() / name[:2] / f"{name}-{speed:g}.npz"

    def _state(self, samples: Tensor, speed: float, speeds: list[float]) -> Tensor:
        """A miss also fills in its group and the other speeds, so that only the first epoch is slow."""
        name = _name_of(samples)
        try:
            with self._path(name, speed).open("rb") as file:  # The archive's checksum is verified as it is read.
                return torch.from_numpy(np.load(file)["state"])
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
            log.warning("%s is damaged, so it is computed again.", self._path(name, speed))
        group = self._groups.get(name)
        clips = {name: samples} if group is None else self._clips(group)
        wanted = [each for each in speeds if each == speed or not self._path(name, each).exists()]
        return {each: self._computed(clips, each, group) for each in wanted}[speed][name]

    def _computed(self, clips: dict[str, Tensor], speed: float, group: Corpus | None) -> dict[str, Tensor]:
        # Some layers draw a number even when nothing drops out. The step's draws must not depend on a miss.
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            played = [perturb_speed(clip[None], torch.tensor([len(clip)]), [speed]) for clip in clips.values()]
            waveforms, lengths = pad_rows([samples[0, :length] for samples, (length,) in played])
            padded, lengths = self._encoder.lower(waveforms.to(self._weight.device), lengths)
        states = {}
        for name, state, length in zip(clips, padded.float().cpu(), lengths.tolist(), strict=True):
            rounded = state[:length].half()
            states[name] = rounded if rounded.isfinite().all() else state[:length]
            if states[name].isfinite().all() and self._groups.get(name) is group:  # A copy may be in another group.
                self._write(self._path(name, speed), states[name])
        return states

    def _folder(self) -> Path:
        if (dtypes := (self._weight.dtype, product_dtype(self._weight))) not in self._folders:
            facts = [
                _VERSION,
                self._settings,
                self._encoder.cached_depths(),
                [*map(str, dtypes)],
                self._weight.device.type,
            ]
            digest = hashlib.blake2b(json.dumps(facts, sort_keys=True).encode(), digest_size=8)
            for corpus in self._corpora:
                digest.update(corpus.durations.tobytes() + corpus.sounds.tobytes())
            for tensor in [*self._lower.values(), *self._encoder.pretrained.buffers()]:
                digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
            self._folders[dtypes] = self._root / digest.hexdigest()
        return self._folders[dtypes]

    def _write(self, path: Path, state: Tensor) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if (free := shutil.disk_usage(path.parent).free) < self._reserve + state.nbytes:
                raise UserError(
                    f"the cache in {self._root} would fill its disk: {free / 1e6:,.0f} MB are left, and checkpoints "
                    f"may need {self._reserve / 1e6:,.0f}. {_REMEDY}"
                )
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                written = Path(scratch) / "new.npz"
                np.savez(written, state=state.numpy())
                written.replace(path)
        except FileNotFoundError:
            pass  # The folder has just been deleted, as it may be. The state is computed again when it is needed.
        except OSError as error:
            raise UserError(f"the cache in {self._root} cannot be written ({error}). {_REMEDY}") from None


def _name_of(samples: Tensor) -> str:
    return hashlib.blake2b(samples.numpy().tobytes(), digest_size=16).hexdigest()


def cache_root(config: AdaptationConfig) -> Path:
    return user_path(config.cache) if isinstance(config.cache, str) else cache_folder() / "frames"


def open_cache(
    model: Transducer, config: AdaptationConfig, augmentation: AugmentationConfig, splits: Splits
) -> FrameCache | None:
    """None unless the settings ask for one."""
    encoder = model.encoder
    if not (config.cache and isinstance(encoder, PretrainedEncoder)):
        return None
    if encoder.frozen_depth is None:
        raise UserError("adaptation.cache needs a frozen part, but all of the encoder learns; set it to false")
    if augmentation.changes_acoustics:
        raise UserError(
            "with augmentation.noise, rooms or gain, no utterance sounds the same twice; set adaptation.cache=false"
        )
    settings = {key: value for key, value in model.architecture.encoder_settings.items() if key != "new_layers"}
    return FrameCache(encoder, settings, cache_root(config), [splits.train, splits.valid])
