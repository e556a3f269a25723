"""Chooses the reader for a path, by what the path holds, and keeps the rows of the key's own set."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from asr_app.corpus.check.problems import Problem
from asr_app.corpus.config import DataConfig
from asr_app.corpus.discovery.sets import InSet, Label, own_sets
from asr_app.corpus.discovery.tree import Kind, sources_in
from asr_app.corpus.layouts.id_lists import MLS_LIST, is_ljspeech, is_mls, read_ljspeech, read_mls
from asr_app.corpus.layouts.kaldi import read_kaldi
from asr_app.corpus.layouts.librispeech import read_librispeech
from asr_app.corpus.layouts.pairs import read_pairs
from asr_app.corpus.layouts.sphinx import read_sphinx
from asr_app.corpus.limits import MAX_DOCUMENT_CHARACTERS
from asr_app.corpus.manifests.json_rows import is_comment, read_json_document, read_json_lines
from asr_app.corpus.manifests.lhotse_cuts import read_cuts
from asr_app.corpus.manifests.rows import ReaderContext, Rows
from asr_app.corpus.manifests.table import read_table
from asr_app.corpus.shards.parquet import read_parquet
from asr_app.corpus.shards.webdataset import read_webdataset
from asr_app.corpus.utterances import Corpus, Utterance
from asr_app.errors import UserError

_ANY_SET = InSet(("any",))  # Of rows that name none themselves.
# A list, an object that goes on in the next line, or an object whose first value is a row.
_JSON_DOCUMENT = re.compile(r'\[\s*(\{|\]|$)|\{$|\{\s*"[^"]*"\s*:\s*\{(?!\s*"(path|bytes|array)")')


def read_corpus(
    paths: Sequence[Path], config: DataConfig, split: str = "train", part: slice = slice(None)
) -> tuple[Corpus, list[Problem]]:
    """The rows that `paths` list, or `part` of them, and those that could not be read. The audio is not checked.

    `split` chooses where a path holds several sets.
    """
    context = ReaderContext(config)
    groups: dict[tuple[int, InSet], int] = {}  # A number for each set that the rows of each path name.
    numbers = array("i")
    problems = []

    def numbered() -> Iterator[tuple[int, Utterance | Problem]]:
        for source, path in enumerate(paths):
            current, empty = _ANY_SET, True
            for row in _read(path, split, context):
                if isinstance(row, InSet):
                    current = row
                else:
                    empty = False
                    yield groups.setdefault((source, current), len(groups)), row
            if empty:
                raise UserError(f"{path} lists no utterances")

    def utterances() -> Iterator[Utterance]:
        for number, row in islice(numbered(), part.start, part.stop):
            if isinstance(row, Problem):
                problems.append((number, row))
            else:
                numbers.append(number)
                yield row

    corpus = Corpus(utterances())
    corpus.mended = context.mended
    corpus.sources = np.array([source for source, _ in groups], dtype=np.int32)[numbers]
    taken = np.array(_taken(list(groups), paths, split))
    if not taken.all():
        corpus = corpus.select(np.flatnonzero(taken[numbers]))
    return corpus, [problem for number, problem in problems if taken[number]]


def _taken(groups: list[tuple[int, InSet]], paths: Sequence[Path], split: str) -> list[bool]:
    named: defaultdict[int, list[InSet]] = defaultdict(list)
    for source, group in groups:
        if group is not _ANY_SET:
            named[source].append(group)
    chosen = {}
    for source, sets in named.items():
        found: defaultdict[Label, list[str]] = defaultdict(list)
        for group in sets:
            found[group.label].append(group.name)
        binding = paths[source].is_dir() or any(group.binding for group in sets)
        chosen[source] = own_sets(found, split, paths[source], binding)
    return [group is _ANY_SET or group.label in chosen[source] for source, group in groups]


def _read(path: Path, split: str, context: ReaderContext) -> Rows:
    try:
        if not path.is_dir():
            yield from _read_file(path, context)
            return
        for source in sources_in(path, split):
            yield _ANY_SET
            if source.kind is Kind.CHAPTER:
                yield from read_librispeech(source.path, source.names, context)
            elif source.kind in (Kind.PAIRS, Kind.LOOSE):
                yield from read_pairs(path, source.path, source.names, context)
            else:
                yield from _read_file(source.path, context)
    except OSError as error:
        raise UserError(f"{error.filename or path} cannot be read: {error.strerror}") from None


def _read_file(path: Path, context: ReaderContext) -> Rows:
    is_kaldi = path.name in ("text", "segments") and (path.parent / "wav.scp").exists()
    if path.exists() and (is_kaldi or path.name in ("wav.scp", "wav.scp.gz")):
        return read_kaldi(path.parent, context)
    if path.suffix in (".fileids", ".transcription"):
        return read_sphinx(path.with_suffix(".fileids"), context)
    if path.name == MLS_LIST and is_mls(path.parent):
        return read_mls(path.parent, context)
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(512)
        if start.startswith(b"version https://git-lfs"):
            raise UserError(f"{path} is a Git LFS pointer; run `git lfs pull`")
        if start.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
            return read_parquet(path, context)
        if start[257:263] in (b"ustar\0", b"ustar ") or path.name.lower().endswith((".tar", ".tar.gz", ".tgz")):
            return read_webdataset(path, context)
    return _read_text(path, context)


def _read_text(path: Path, context: ReaderContext) -> Rows:
    limit = {"longest": MAX_DOCUMENT_CHARACTERS} if ".json" in path.suffixes else {}
    with closing(context.files.lines(path, (), **limit)) as lines:
        head = [line.strip() for _, line in islice(lines, 20) if not is_comment(line)]
    if not head:
        return iter(())
    if _JSON_DOCUMENT.match(head[0]) and not (len(head) > 1 and head[0].startswith('{"') and head[0].endswith("}")):
        return read_json_document(path, context)
    objects = [line for line in head if re.match(r"""\{\s*["'}]""", line)]
    if not objects:
        return read_ljspeech(path, context) if is_ljspeech(path, head) else read_table(path, context)
    if '"supervisions"' in objects[0] or re.search(r'"type":\s*"\w*Cut"', objects[0]):
        return read_cuts(path, context)
    if re.search(r'"(recording_id|sources)":', objects[0]) and re.search("recordings|supervisions", path.name):
        raise UserError(f"{path} is half of a Lhotse corpus; join the halves with `lhotse cut simple`, and give that")
    return read_json_lines(path, context)
