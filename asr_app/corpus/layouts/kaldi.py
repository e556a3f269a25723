"""Kaldi's data folders: wav.scp and text, and perhaps segments and utt2spk."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from asr_app.audio.files import AudioFile
from asr_app.corpus.check.problems import Problem, ProblemKind, RowError
from asr_app.corpus.layouts.shell_commands import file_of_command
from asr_app.corpus.manifests.audio_paths import AudioPaths
from asr_app.corpus.manifests.rows import ReaderContext, Rows, make_utterance, parse_seconds, segment, split_key
from asr_app.errors import UserError


class _Table:
    """A file of `key value` lines."""

    def __init__(self, path: Path, context: ReaderContext) -> None:
        self.path = path
        self.entries: dict[str, tuple[int, str]] = {}
        self._conflicts: dict[str, int] = {}
        for number, line in context.files.lines(path):
            key, value = split_key(line)
            if self.entries.setdefault(key, (number, value))[1] != value:
                self._conflicts[key] = number

    def value(self, key: str) -> str:
        if key not in self.entries:
            raise RowError(f"{key} is not in {self.path}", ProblemKind.NO_AUDIO)
        number, value = self.entries[key]
        if key in self._conflicts:
            raise RowError(f"{key} is a duplicate id in {self.path}, lines {number} and {self._conflicts[key]}")
        return value


def read_kaldi(folder: Path, context: ReaderContext) -> Rows:
    text = _file(folder, "text")
    if text is None:
        raise UserError(f"{folder} has a wav.scp, but no file named text with the transcripts")
    recordings = _Table(_file(folder, "wav.scp") or folder / "wav.scp", context)
    segments, speakers = _table(folder, "segments", context), _table(folder, "utt2spk", context)
    listing = segments or recordings
    paths = context.paths_in(recordings.path, _written(recordings))
    untranscribed = set(listing.entries)
    for number, line in context.files.lines(text):
        origin = f"{text}, line {number}"
        name, words = split_key(line)
        untranscribed.discard(name)
        try:
            audio = _segment(name, segments, recordings, paths) if segments else _recording(name, recordings, paths)
            speaker = speakers.value(name) if speakers and name in speakers.entries else None
            yield make_utterance(name, audio, words, origin, speaker)
        except RowError as error:
            yield error.at(origin)
    for number, name in sorted((listing.entries[name][0], name) for name in untranscribed):
        yield Problem(ProblemKind.NO_TRANSCRIPT, f"{listing.path}, line {number}", f"{name} is not in {text}")


def _file(folder: Path, name: str) -> Path | None:
    return next(filter(Path.is_file, (folder / name, folder / f"{name}.gz")), None)


def _table(folder: Path, name: str, context: ReaderContext) -> _Table | None:
    path = _file(folder, name)
    return None if path is None else _Table(path, context)


def _source(source: str) -> tuple[str, int | None]:
    if re.search(r"\.ark:\d+$", source):
        raise RowError(f"{source} is inside a Kaldi archive; name an audio file", ProblemKind.REFUSED)
    return file_of_command(source[:-1]) if source.endswith("|") else (source.strip('"'), None)


def _written(recordings: _Table) -> Iterator[str]:
    for _, source in recordings.entries.values():
        with suppress(RowError):
            yield _source(source)[0]


def _recording(name: str, recordings: _Table, paths: AudioPaths) -> AudioFile:
    source = recordings.value(name)
    try:
        path, channel = _source(source)
        return AudioFile(paths(path), channel=channel)
    except RowError as error:
        raise RowError(f"{recordings.path}, line {recordings.entries[name][0]}: {error}", error.kind) from None


def _segment(name: str, segments: _Table, recordings: _Table, paths: AudioPaths) -> AudioFile:
    words = segments.value(name).split()
    whole = _recording(split_key(words[0])[0], recordings, paths) if words else None
    try:
        if whole is None or len(words) not in (3, 4) or not re.fullmatch(r"\d{0,3}", "".join(words[3:])):
            raise RowError("expected an utterance, a recording, a start and an end")
        start = parse_seconds(words[1], "start")
        channel = int(words[3]) if words[3:] else whole.channel
        if re.fullmatch(r"-1([.,]0*)?", words[2]):  # To the recording's end.
            return AudioFile(whole.path, start, None, channel)
        return segment(str(whole.path), start, parse_seconds(words[2], "end"), channel)
    except RowError as error:
        raise RowError(f"{segments.path}, line {segments.entries[name][0]}: {error}", error.kind) from None
