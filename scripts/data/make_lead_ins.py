"""Speaks each language's lead-in with espeak-ng, and writes it to asr_app/decoding/lead_ins.

Each phrase and voice was chosen because Parakeet v3 transcribes it, or nearly, in its language. A language for which
none was found has no lead-in, since one that is taken for another language would do harm. English needs none, as the
model leans to it.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from asr_app.audio.files import AudioFile, load_audio
from asr_app.decoding.scorers.language import LEAD_INS

RATE = 16000
# Voice, words a minute, and phrase.
PHRASES = {
    "cs": ("cs", 175, "Dnes budeme mluvit česky."),
    "de": ("de", 175, "Wir sprechen heute Deutsch."),
    "el": ("el", 170, "Αυτό είναι πολύ σημαντικό."),
    "es": ("es", 175, "Ahora hablamos en español."),
    "et": ("et", 170, "Tere hommikust, kuidas läheb?"),
    "fi": ("fi+f3", 175, "Tänään me puhumme suomea."),
    "fr": ("fr", 175, "Je parle français avec vous."),
    "hr": ("hr", 170, "Dobar dan, dame i gospodo."),
    "hu": ("hu", 175, "Ma magyarul beszélünk."),
    "it": ("it", 175, "Adesso parliamo in italiano."),
    "mt": ("mt", 170, "Dan huwa importanti ħafna."),
    "nl": ("nl+f3", 175, "Dank u wel, dat is heel goed."),
    "pl": ("pl", 175, "Dzisiaj mówimy po polsku."),
    "pt": ("pt-br+f3", 175, "Muito obrigado, está tudo bem."),
    "ro": ("ro", 175, "Mulțumesc, este foarte bine."),
    "ru": ("ru", 175, "Большое спасибо, это очень важно."),
    "sk": ("sk", 175, "Ďakujem pekne, to je veľmi dobré."),
}


def speak(voice: str, speed: int, phrase: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "phrase.wav"
        subprocess.run(["espeak-ng", "-v", voice, "-s", str(speed), "-w", str(path), phrase], check=True)
        samples = load_audio(AudioFile(path), RATE).numpy()
    return samples[: np.flatnonzero(np.abs(samples) > 0.01)[-1]]


def main() -> None:
    LEAD_INS.mkdir(exist_ok=True)
    for code, phrase in PHRASES.items():
        soundfile.write(LEAD_INS / f"{code}.opus", speak(*phrase), RATE, "OPUS", format="OGG")


if __name__ == "__main__":
    main()
