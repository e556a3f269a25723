"""Writes synthetic noises for `augmentation.noise`: rumbles, hisses and hums that swell and fade. None is white."""

import argparse
from pathlib import Path

import numpy as np
import soundfile

RATE, SECONDS, COUNT = 16000, 20, 40


def noise(random: np.random.Generator) -> np.ndarray:
    times, hertz = np.arange(SECONDS * RATE) / RATE, np.fft.rfftfreq(SECONDS * RATE, 1 / RATE)
    octaves = np.log2(np.maximum(hertz, 60) / 60)
    decibels = np.interp(octaves, np.arange(8), random.normal(0, 6, 8)) - random.uniform(-3, 6) * octaves
    samples = np.fft.irfft(np.fft.rfft(random.normal(size=len(times))) * 10 ** (decibels / 20))
    pitch, hum = random.uniform(50, 300), random.choice([0, 0, 0.3]) * samples.std()
    samples += hum * sum(np.sin(2 * np.pi * pitch * harmonic * times) / harmonic for harmonic in range(1, 9))
    samples *= 1 + random.uniform(0, 0.6) * np.sin(2 * np.pi * random.uniform(0.2, 4) * times)
    return 0.5 * samples / np.abs(samples).max()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, random = parser.parse_args().folder, np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(COUNT):
        soundfile.write(folder / f"{number:02}.wav", noise(random), RATE)
