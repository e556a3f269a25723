"""Lists with no header, whose ids have no suffix: LJSpeech's metadata.csv and MLS's transcripts.txt."""

from itertools import islice
from pathlib import Path

from asr_app.audio.files import AudioFile
from asr_app.corpus.check.problems import RowError
from asr_app.corpus.manifests.audio_paths import find_audio
from asr_app.corpus.manifests.rows import ReaderContext, Rows, make_utterance, split_key
from asr_app.errors import UserError

MLS_LIST = "transcripts.txt"


def is_mls(folder: Path) -> bool:
    return (folder / MLS_LIST).is_file() and (folder / "audio").is_dir()


def read_mls(folder: Path, context: ReaderContext) -> Rows:
    """SPEAKER_BOOK_NUMBER lies in audio/SPEAKER/BOOK/."""
    for number, line in context.files.lines(folder / MLS_LIST):
        origin = f"{folder / MLS_LIST}, line {number}"
        name, text = split_key(line)
        try:
            below = name.split("_")[:2] if name.count("_") == 2 else []
            path = find_audio("/".join([str(folder.absolute()), "audio", *below, name]))
            yield make_utterance(name, AudioFile(path), text, origin, below[0] if below else None)
        except RowError as error:
            yield error.at(origin)


def is_ljspeech(path: Path, head: list[str]) -> bool:
    """`head` is its first lines. A header would not name a recording."""
    rows = [line.split("|") for line in head if "|" in line]
    if not rows or not (path.parent / "wavs").is_dir():
        return False
    return _is_recording(path, rows[0][0]) or (
        rows[0][0][-1:].isdigit() and any(_is_recording(path, row[0]) for row in rows)
    )


def read_ljspeech(path: Path, context: ReaderContext) -> Rows:
    """An id, the text as it was printed, and perhaps the text as it was said. Quotes are text."""
    sample = [cells for _, line in islice(context.files.lines(path), 200) if len(cells := line.split("|")) == 3]
    printed, said = (sum(len(cells[place]) for cells in sample if cells[2].strip()) for place in (1, 2))
    if said < 0.8 * printed or (
        len(sample) > 3 and len({cells[2] for cells in sample} - {""}) == 1 < len({cells[1] for cells in sample})
    ):
        raise UserError(
            f"{path}: its third column is not its second as it was said; add a header, such as path|text|speaker"
        )
    for number, line in context.files.lines(path):
        origin = f"{path}, line {number}"
        name, *texts = [cell.strip() for cell in line.split("|")]
        if not (name or any(texts)):
            continue
        try:
            if not texts or any(texts[2:]):
                raise RowError("expected an id and one or two texts, with | between them")
            text = next(filter(None, reversed(texts)), "")
            yield make_utterance(name, AudioFile(_recording(path, name)), text, origin)
        except RowError as error:
            yield error.at(origin)


def _recording(path: Path, name: str) -> str:
    return find_audio(f"{path.absolute().parent}/wavs/{name.strip().removeprefix('wavs/')}")


def _is_recording(path: Path, name: str) -> bool:
    try:
        return bool(_recording(path, name))
    except RowError:
        return False
