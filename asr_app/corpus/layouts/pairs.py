"""A folder of recordings, each with its transcript beside it: a.wav and a.txt, or a.wav.txt."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from asr_app.audio.files import AudioFile
from asr_app.audio.folders import AUDIO_SUFFIXES
from asr_app.corpus.check.problems import Problem, ProblemKind, RowError
from asr_app.corpus.manifests.rows import ReaderContext, Rows, make_utterance
from asr_app.errors import UserError

_DOCUMENT = re.compile(r"readme|licen[cs]e|copying|notes|changelog", re.IGNORECASE)
_SAMPLE_RANGE = re.compile(r"\d+\s+(\d{4,9})\s+(.*)")


def match_pairs(names: Sequence[str]) -> dict[str, str | None]:
    """Each recording among one folder's files, with its transcript's name."""
    texts = {_key(name[:-4]): name for name in names if name.lower().endswith(".txt")}
    recordings = (name for name in names if name.lower().endswith(AUDIO_SUFFIXES))
    return {name: texts.get(_key(name)) or texts.get(_key(name.rpartition(".")[0])) for name in recordings}


def read_pairs(root: Path, folder: Path, names: Sequence[str], context: ReaderContext) -> Rows:
    """Reads one folder at or below `root`. `names` are its files."""
    pairs = match_pairs(names)
    transcripts = [transcript for transcript in pairs.values() if transcript is not None]
    for name, transcript in pairs.items():
        path = folder / name
        if transcript is None:
            yield Problem(ProblemKind.NO_TRANSCRIPT, str(path), f"there is no {path.stem}.txt beside it")
            continue
        origin = str(folder / transcript)
        try:
            identifier = path.relative_to(root).with_name(transcript[:-4]).as_posix()
            audio, text = AudioFile(str(path.absolute())), context.transcript(Path(origin), transcripts)
            context.mended |= (said := _without_sample_range(text, audio)) != text
            yield make_utterance(identifier, audio, said, origin)
        except RowError as error:
            yield error.at(origin)
    used = set(transcripts)
    for name in names:
        if name.lower().endswith(".txt") and name not in used and not _DOCUMENT.match(name):
            yield Problem(ProblemKind.NO_AUDIO, str(folder / name), "there is no recording of that name beside it")


def _without_sample_range(text: str, audio: AudioFile) -> str:
    """TIMIT starts a transcript with its first and last sample. Numbers that do not fit the recording were said."""
    if not (numbered := _SAMPLE_RANGE.fullmatch(text)):
        return text
    try:
        samples = len(audio.read()[0])
    except UserError:
        return text  # The check reports it.
    return numbered[2] if 0.8 * samples <= int(numbered[1]) <= 1.2 * samples else text


def _key(stem: str) -> str:
    return unicodedata.normalize("NFC", stem)
