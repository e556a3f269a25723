"""Corpora in CMU Sphinx's layout: etc/NAME.fileids, etc/NAME.transcription and wav/."""

import re
import unicodedata
from collections import defaultdict, deque
from pathlib import Path

from asr_app.audio.files import AudioFile
from asr_app.corpus.check.problems import Problem, ProblemKind, RowError
from asr_app.corpus.manifests.audio_paths import find_audio
from asr_app.corpus.manifests.rows import ReaderContext, Rows, make_utterance, split_key

_FILLER = re.compile(r"</?s>|<sil>|\+\+\S+\+\+", re.IGNORECASE)
_VARIANT = re.compile(r"(?<=\S)\(\d+\)$")  # Which of a word's pronunciations was said.


def read_sphinx(listing: Path, context: ReaderContext) -> Rows:
    """`listing` is the .fileids file. A recording's folder is taken for its speaker."""
    transcription, recordings = listing.with_suffix(".transcription"), listing.absolute().parent.parent / "wav"
    waiting: dict[str, deque[tuple[int, str]]] = defaultdict(deque)  # Speakers may each have a file of one name.
    dictionaries = sorted(listing.parent.glob("[!.]*.filler"))
    fillers = {split_key(line)[0] for path in dictionaries for _, line in context.files.lines(path)}
    for number, line in context.files.lines(listing):
        stem = line.strip().replace("\\", "/")
        waiting[_name(stem)].append((number, stem))
    for number, line in context.files.lines(transcription):
        origin = f"{transcription}, line {number}"
        words, bracket, name = line.rstrip().rpartition("(")
        try:
            if not bracket or not name.endswith(")"):
                raise RowError("expected a transcript, and then its id in brackets")
            name = _name(name[:-1])
            if not waiting.get(name):
                cause = "has more transcripts than lines in" if name in waiting else "is not in"
                raise RowError(f"{name} {cause} {listing}", ProblemKind.NO_AUDIO)
            stem = waiting[name].popleft()[1]
            said = (_VARIANT.sub("", word) for word in words.split())
            text = " ".join(word for word in said if word not in fillers and not _FILLER.fullmatch(word))
            context.mended |= text.split() != [word for word in words.split() if word not in ("<s>", "</s>")]
            speaker = stem.rpartition("/")[0].rpartition("/")[2]
            yield make_utterance(stem, AudioFile(find_audio(f"{recordings}/{stem}")), text, origin, speaker)
        except RowError as error:
            yield error.at(origin)
    for number, stem in sorted(entry for entries in waiting.values() for entry in entries):
        yield Problem(ProblemKind.NO_TRANSCRIPT, f"{listing}, line {number}", f"{stem} is not in {transcription}")


def _name(stem: str) -> str:
    return unicodedata.normalize("NFC", stem.replace("\\", "/").rpartition("/")[2].strip())
