"""Lhotse's cuts. Lhotse parses them; their audio goes through our own loader, so no command in them is run."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from asr_app.audio.files import AudioFile
from asr_app.corpus.check.problems import ProblemKind, RowError
from asr_app.corpus.layouts.shell_commands import file_of_command
from asr_app.corpus.manifests.audio_paths import AudioPaths
from asr_app.corpus.manifests.json_rows import parse_object
from asr_app.corpus.manifests.rows import ReaderContext, Rows, make_utterance, parse_seconds, refuse_if_skipped, segment
from asr_app.corpus.utterances import Utterance
from asr_app.errors import UserError


def read_cuts(path: Path, context: ReaderContext) -> Rows:
    """Each supervision is an utterance, once, though the cuts that it overlaps all list it."""
    try:
        from lhotse.cut.set import deserialize_cut
    except ImportError as error:
        raise UserError(f"{path} holds Lhotse cuts, which need `pip install 'asr_app[lhotse]'` ({error})") from None
    paths = context.paths_in(path, _written(path, context))
    decoder = json.JSONDecoder()
    seen: set[int] = set()
    for number, line in context.files.lines(path):
        origin = f"{path}, line {number}"
        try:
            try:
                utterances = _utterances(deserialize_cut(parse_object(line, decoder)), paths, origin)
            except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise RowError(f"this is not a valid Lhotse cut ({type(error).__name__}: {error})") from None
        except RowError as error:
            yield error.at(origin)
            continue
        for utterance in utterances:
            audio: Any = utterance.audio
            key = hash((utterance.id, utterance.text, audio.path, round(audio.offset, 3), audio.channel))
            context.mended |= key in seen
            if key not in seen:
                seen.add(key)
                yield utterance


def _written(path: Path, context: ReaderContext) -> Iterator[str]:
    for _, line in context.files.lines(path):
        with suppress(RowError, LookupError, TypeError):
            source = parse_object(line)["recording"]["sources"][0]
            yield file_of_command(source["source"])[0] if source["type"] == "command" else str(source["source"])


def _utterances(cut: Any, paths: AudioPaths, origin: str) -> list[Utterance]:
    if (kind := type(cut).__name__) not in ("MonoCut", "MultiCut"):
        raise RowError(f"a {kind} is not read; give the cuts from before mixing or padding", ProblemKind.REFUSED)
    refuse_if_skipped((cut.custom or {}).get("_skipme"))
    if not cut.has_recording:
        raise RowError("the cut has no recording, and stored features are not read", ProblemKind.NO_AUDIO)
    for transform in cut.recording.transforms or ():
        if (name := transform["name"] if isinstance(transform, dict) else type(transform).__name__) != "Resample":
            raise RowError(f"the {name} transform is not applied; give the cuts from before it", ProblemKind.REFUSED)
    if not cut.supervisions or any(supervision.text is None for supervision in cut.supervisions):
        raise RowError("the cut needs supervisions, each with a text", ProblemKind.NO_TRANSCRIPT)
    utterances = []
    for supervision in cut.supervisions:
        path, channel = _source(cut, supervision.channel if isinstance(cut.channel, list) else cut.channel, paths)
        start = parse_seconds(str(round(cut.start + supervision.start, 8) + 0.0), "start")
        duration = parse_seconds(str(supervision.duration), "duration")
        whole = start == 0 and duration >= cut.recording.duration
        audio = AudioFile(path, channel=channel) if whole else segment(path, start, start + duration, channel)
        speaker = None if supervision.speaker is None else str(supervision.speaker)
        utterances.append(make_utterance(str(supervision.id), audio, supervision.text, origin, speaker, duration))
    return utterances


def _source(cut: Any, channels: int | list[int], paths: AudioPaths) -> tuple[str, int | None]:
    wanted = set(channels) if isinstance(channels, list) else {channels}
    for source in cut.recording.sources:
        if wanted == set(source.channels) or (len(wanted) == 1 and wanted < set(source.channels)):
            if source.type not in ("file", "command"):
                raise RowError(
                    f"its audio source is of type '{source.type}', and only files are read", ProblemKind.REFUSED
                )
            path, channel = file_of_command(source.source) if source.type == "command" else (source.source, None)
            return paths(path), channel if wanted == set(source.channels) else source.channels.index(min(wanted))
    raise RowError("a supervision must use one channel of a file, or all the channels of one file", ProblemKind.REFUSED)
