"""Corpora in CMU Sphinx's layout: etc/NAME.fileids, etc/NAME.transcription and wav/."""

import re
from pathlib import Path

from asr_app.data.audio import AudioFile
from asr_app.data.corpus import Corpus, Utterance
from asr_app.errors import UserError

_LINE = re.compile(r"(?P<text>.*)\((?P<id>[^()]+)\)\s*")


def read_sphinx(root: Path, name: str) -> Corpus:
    listing, transcription = root / "etc" / f"{name}.fileids", root / "etc" / f"{name}.transcription"
    for path in (listing, transcription):
        if not path.is_file():
            raise UserError(f"{path} does not exist; data.root must be the folder that holds etc/ and wav/")
    stems = {Path(line).name: root / "wav" / line for line in listing.read_text().split()}
    utterances = []
    for number, line in enumerate(transcription.read_text().splitlines(), 1):
        origin, match = f"{transcription}, line {number}", _LINE.fullmatch(line)
        if not match or match["id"] not in stems:
            raise UserError(f"{origin}: expected a transcript, then in brackets an id from {listing.name}")
        stem = stems[match["id"]]
        paths = [stem.with_name(stem.name + suffix) for suffix in (".wav", ".flac", ".sph")]
        audio = AudioFile(next((path for path in paths if path.exists()), paths[0]))
        text = " ".join(word for word in match["text"].split() if word not in ("<s>", "</s>"))
        utterances.append(Utterance(match["id"], audio, text, audio.seconds(), origin, stem.parent.name))
    return Corpus(utterances)
