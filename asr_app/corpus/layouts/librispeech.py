"""LibriSpeech's folders: SPEAKER/CHAPTER/ holds recordings, and their transcripts in one *.trans.txt."""

from collections.abc import Sequence
from pathlib import Path

from asr_app.audio.files import AudioFile
from asr_app.audio.folders import AUDIO_SUFFIXES
from asr_app.corpus.check.problems import Problem, ProblemKind, RowError
from asr_app.corpus.manifests.audio_paths import find_audio
from asr_app.corpus.manifests.rows import ReaderContext, Rows, make_utterance, split_key

TRANSCRIPTS = ".trans.txt"


def read_librispeech(folder: Path, names: Sequence[str], context: ReaderContext) -> Rows:
    """Reads one chapter. `names` are the files in its folder."""
    unlisted = {name.rpartition(".")[0]: name for name in names if name.lower().endswith(AUDIO_SUFFIXES)}
    prefix = f"{folder.absolute()}/"
    for transcripts in (folder / name for name in names if name.endswith(TRANSCRIPTS)):
        for number, line in context.files.lines(transcripts):
            origin = f"{transcripts}, line {number}"
            name, text = split_key(line)
            try:
                path = prefix + unlisted.pop(name) if name in unlisted else find_audio(prefix + name)
                yield make_utterance(name, AudioFile(path), text, origin, name.partition("-")[0])
            except RowError as error:
                yield error.at(origin)
    for name in unlisted.values():
        yield Problem(ProblemKind.NO_TRANSCRIPT, str(folder / name), f"no *{TRANSCRIPTS} beside it lists it")
