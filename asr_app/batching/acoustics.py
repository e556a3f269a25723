"""The user's noises and room responses, and how each training utterance draws from them."""

import logging
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from asr_app.audio.files import AudioFile, load_audio
from asr_app.audio.folders import audio_files
from asr_app.augmentation.acoustics import reverberated, with_noise
from asr_app.augmentation.config import AugmentationConfig
from asr_app.corpus.check.cache import Cache
from asr_app.corpus.check.measuring import measure_files
from asr_app.corpus.config import as_list
from asr_app.corpus.limits import MAX_RECORDING_SECONDS, MAX_RESPONSE_SECONDS
from asr_app.corpus.utterances import Corpus, Utterance
from asr_app.errors import UserError
from asr_app.outputs import one_line
from asr_app.paths import user_path
from asr_app.progress import ShowProgress

log = logging.getLogger(__name__)

_SHORTEST_NOISE = 0.1  # Seconds. Repeating a shorter one would make a tone.


@dataclass(frozen=True)
class Acoustics:
    """It runs where batches are loaded, as it reads files. Only the stretch of a noise that is used is decoded."""

    config: AugmentationConfig
    noises: Corpus | None
    rooms: Corpus | None

    def __call__(self, samples: Tensor, rate: int, random: np.random.Generator) -> Tensor:
        config = self.config
        if self.rooms and random.random() < config.room_probability:
            samples = reverberated(samples, load_audio(self.rooms[int(random.integers(len(self.rooms)))].audio, rate))
        if self.noises and random.random() < config.noise_probability:
            noise, seconds = self.noises[int(random.integers(len(self.noises)))], len(samples) / rate
            assert isinstance(noise.audio, AudioFile)
            offset = random.uniform(0, max(noise.duration - seconds, 0))
            stretch = AudioFile(noise.audio.path, offset, seconds, regular=noise.audio.regular)
            samples = with_noise(
                samples, load_audio(stretch, rate), random.uniform(min(config.noise_snr), max(config.noise_snr))
            )
        return samples * 10 ** (random.uniform(-1, 1) * config.gain / 20) if config.gain else samples


def find_acoustics(config: AugmentationConfig, show: ShowProgress) -> Acoustics | None:
    """None if the settings ask for no noise, room or gain."""
    if not config.changes_acoustics:
        return None
    noises = _checked("noise", config.noise, _SHORTEST_NOISE, MAX_RECORDING_SECONDS, show)
    return Acoustics(config, noises, _checked("rooms", config.rooms, 0, MAX_RESPONSE_SECONDS, show))


def _checked(key: str, given: str | list[str] | None, least: float, most: int, show: ShowProgress) -> Corpus | None:
    if given is None:
        return None
    roots = [user_path(path).absolute() for path in as_list(given)]
    paths: list[str] = []
    for root in roots:
        if not (found := [root] if root.is_file() else list(audio_files(root)) if root.is_dir() else []):
            raise UserError(
                f"augmentation.{key}: {root} {'holds no audio files' if root.exists() else 'does not exist'}"
            )
        paths += map(str, found)
    entries, faults = measure_files(paths, [most] * len(paths), Cache(repr((key, roots))), show)
    short = {at: f"{paths[at]} lasts under {least:g} s" for at in np.flatnonzero(entries["seconds"] < least).tolist()}
    bad = short | {at: fault.detail for at, fault in faults.items()}
    if len(bad) == len(paths):
        raise UserError(f"augmentation.{key} has no file that can be used: {bad[0]}")
    if bad:
        listed = "".join(f"\n  {one_line(bad[at])}" for at in sorted(bad)[:5])
        log.warning("augmentation.%s: %d of %d files are left out, such as%s", key, len(bad), len(paths), listed)
    # A response's channels are microphones in other places, and their mean is no room's.
    files = (Utterance(path, AudioFile(path, channel=0 if key == "rooms" else None), "", 0, path) for path in paths)
    corpus = Corpus(files).measured(entries["seconds"], entries["regular"], np.zeros((len(paths), 3), np.int64))
    corpus = corpus.select([at for at in range(len(paths)) if at not in bad])
    log.info("augmentation.%s has %s files, %s s in all.", key, f"{len(corpus):,}", f"{corpus.durations.sum():,.0f}")
    return corpus
