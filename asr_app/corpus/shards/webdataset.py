"""WebDataset's shards: in a tar, the files whose names agree up to the first dot are one sample."""

import io
import re
from collections import defaultdict
from pathlib import Path
from typing import BinaryIO

from asr_app.audio.files import AudioFile
from asr_app.audio.folders import AUDIO_SUFFIXES
from asr_app.audio.members import Stretch
from asr_app.corpus.check.problems import ProblemKind, RowError
from asr_app.corpus.discovery.sets import InSet, in_set, label_of, set_of
from asr_app.corpus.manifests.fields import assign_roles, candidates
from asr_app.corpus.manifests.json_rows import parse_object
from asr_app.corpus.manifests.rows import ReaderContext, Rows, make_utterance, refuse_if_skipped
from asr_app.corpus.shards.tars import tar_members
from asr_app.errors import UserError
from asr_app.text.lines import MAX_LINE_CHARACTERS

_SAMPLE = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)", re.DOTALL)


def read_webdataset(path: Path, context: ReaderContext) -> Rows:
    samples: defaultdict[str, dict[str, Stretch]] = defaultdict(dict)
    for member in tar_members(path):
        if named := _SAMPLE.fullmatch(member.name):
            samples[named[1]][named[2].lower()] = member
    with path.open("rb") as shard:
        for key, files in samples.items():
            recordings = [member for suffix, member in files.items() if f".{suffix}".endswith(AUDIO_SUFFIXES)]
            if not recordings and re.search(r"(?i)(^|/)(readme|licen[cs]e|__\w+__)$", key):
                continue
            origin, folders = f"{path}, sample {key}", [part for part in key.split("/")[:-1] if set_of(part)]
            if not set_of(path.name):
                yield InSet(label_of(folders), "/".join(folders))
            try:
                fields = _fields(shard, path, files, context)
                if "split" in fields:
                    yield in_set(fields["split"])
                if len(recordings) != 1:
                    raise RowError(f"the sample has {len(recordings)} recordings, not one", ProblemKind.NO_AUDIO)
                audio = AudioFile(str(path.absolute()), member=recordings[0])
                yield make_utterance(key, audio, fields["text"], origin, fields.get("speaker"))
            except RowError as error:
                yield error.at(origin)


def _fields(shard: BinaryIO, path: Path, files: dict[str, Stretch], context: ReaderContext) -> dict[str, str]:
    """The transcript is a file of its own, such as KEY.txt, or a value in KEY.json. The recording is already cut."""
    columns, suffixes = context.columns, list(files)
    row = parse_object(_text(shard, path, files["json"], context)) if "json" in files else {}
    refuse_if_skipped(row.get("_skipme"))
    own = [suffixes[place] for place in candidates(suffixes, "text", columns)]
    if columns.text is None or not (own or candidates(list(row), "text", columns)):
        own = [suffix for suffix in suffixes if suffix == "txt" or suffix.endswith(".txt")] or own
    if len(own) > 1:
        raise RowError(f"both .{own[0]} and .{own[1]} could be the text; choose with data.columns.text=SUFFIX")
    if not own and not row:
        raise RowError("the sample has no .txt or .json", ProblemKind.NO_TRANSCRIPT)
    roles = assign_roles(list(row), columns, ("speaker", "split") if own else ("text", "speaker", "split"))
    values = list(row.values())
    fields = {role: values[place] for role, place in roles.items() if isinstance(values[place], str)}
    if own:
        fields["text"] = _text(shard, path, files[own[0]], context)
    if "text" not in fields:
        raise RowError("the sample has no transcript", ProblemKind.NO_TRANSCRIPT)
    return fields


def _text(shard: BinaryIO, path: Path, member: Stretch, context: ReaderContext) -> str:
    if member.size > MAX_LINE_CHARACTERS:
        raise RowError(f"{member.name} is over the limit of {MAX_LINE_CHARACTERS:,} bytes", ProblemKind.OVER_LIMIT)
    try:
        lines = context.files.lines_in(io.BytesIO(member.open(shard).read(member.size)), path / member.name)
        return " ".join(line.strip() for _, line in lines)
    except UserError as error:
        raise RowError(str(error)) from None
