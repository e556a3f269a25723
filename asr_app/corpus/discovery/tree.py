"""Finds the corpora in a tree of folders, and those of them that a key takes."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from asr_app.corpus.discovery.sets import WITHOUT_DEV, Label, label_of, own_sets, set_of
from asr_app.corpus.layouts.id_lists import MLS_LIST, is_mls
from asr_app.corpus.layouts.librispeech import TRANSCRIPTS
from asr_app.corpus.layouts.pairs import match_pairs
from asr_app.corpus.shards.tars import SHARDED_MANIFESTS
from asr_app.errors import UserError

log = logging.getLogger(__name__)

_MANIFEST = re.compile(r".*\.(csv|tsv|jsonl?|ndjson)(\.gz)?", re.IGNORECASE)
_ABOUT_A_CORPUS = re.compile(r"ss-reported-audios|dataset_(info|dict)|state\.json|sizes\.json", re.IGNORECASE)
_TARRED_MANIFEST = re.compile(r"tarred_audio_manifest(?:_version_(\d+))?\.jsonl?")


class Kind(Enum):
    LISTING = auto()  # A file that lists a whole corpus, with any others that it needs.
    SHARD = auto()  # One of several files that hold a corpus together.
    CHAPTER = auto()  # A folder of LibriSpeech's.
    PAIRS = auto()  # A folder of recordings and text files.
    LOOSE = auto()  # A folder that has no transcripts. Its recordings are problems, if it lies among pairs.
    UNNAMED = auto()  # A manifest that is named for no set. It counts only where there is nothing else.
    ARCHIVE = auto()  # A tar, likewise: it may be what the folders beside it were unpacked from.


@dataclass(frozen=True)
class Source:
    kind: Kind
    path: Path
    names: list[str] = field(default_factory=list)  # The files in a folder.
    own_name: bool = False  # Whether the file's name, and not only its folders, may name its set.


def sources_in(root: Path, split: str) -> list[Source]:
    """Those that `data.{split}` takes."""
    sources = _that_count(root, list(_discover(root, set())), split)
    parts = [(source, _named_parts(root, source)) for source in sources]
    found: defaultdict[Label, list[str]] = defaultdict(list)
    for _, named in parts:
        found[label_of(named)].append("/".join(named))
    chosen = own_sets(found, split, root)
    sources = _without_supersets([source for source, named in parts if label_of(named) in chosen])
    by_folder = defaultdict(list)
    for source in sources:
        if source.kind in (Kind.LISTING, Kind.UNNAMED):
            by_folder[source.path.parent].append(source.path.name)
    for folder, names in by_folder.items():
        if len(names) > 1:
            raise UserError(f"{folder} holds {', '.join(names[:12])}; give one as data.{split}")
    if by_folder:
        listed = [str((folder / name).relative_to(root)) for folder, (name,) in by_folder.items()]
        log.info("In %s, data.%s takes %s%s.", root, split, ", ".join(listed[:6]), " and more" * (len(listed) > 6))
    return sources


def _discover(folder: Path, seen: set[str]) -> Iterator[Source]:
    """In a fixed order, without hidden files. Links are followed once, and a corpus's own folders are not entered."""
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    with os.scandir(folder) as entries:
        children = sorted((entry.name, entry.is_dir()) for entry in entries if not entry.name.startswith("."))
    names = [name for name, is_folder in children if not is_folder]
    folders = [name for name, is_folder in children if is_folder]
    has_pairs = any(match_pairs(names).values())
    if listings := _listings(folder, names, folders, has_pairs):
        yield from listings
        return
    if any(name.endswith(TRANSCRIPTS) for name in names):
        yield Source(Kind.CHAPTER, folder, names)
    else:
        yield Source(Kind.PAIRS if has_pairs else Kind.LOOSE, folder, names)
    for name in names:
        if name.lower().endswith((".parquet", ".tar")):
            yield Source(Kind.ARCHIVE if name.lower().endswith(".tar") else Kind.SHARD, folder / name, own_name=True)
        elif _is_manifest(name):
            yield Source(Kind.UNNAMED, folder / name, own_name=True)
    for name in folders:
        yield from _discover(folder / name, seen)


def _is_manifest(name: str) -> bool:
    return bool(_MANIFEST.fullmatch(name)) and not _ABOUT_A_CORPUS.match(name)


def _listings(folder: Path, names: list[str], folders: list[str], has_pairs: bool) -> list[Source]:
    """The files that make this folder a corpus, if any do."""
    if scp := [name for name in names if name in ("wav.scp", "wav.scp.gz")]:
        return [Source(Kind.LISTING, folder / scp[0])]
    if "etc" in folders and (lists := sorted(folder.glob("etc/[!.]*.fileids"))):
        return [Source(Kind.LISTING, path, own_name=True) for path in lists]
    if MLS_LIST in names and is_mls(folder):
        return [Source(Kind.LISTING, folder / MLS_LIST)]
    if versions := {int(found[1] or 0): name for name in names if (found := _TARRED_MANIFEST.fullmatch(name))}:
        return [Source(Kind.LISTING, folder / versions[max(versions)])]
    if SHARDED_MANIFESTS in folders:
        parts = sorted((folder / SHARDED_MANIFESTS).glob("manifest_*.json*"), key=lambda p: (len(p.name), p.name))
        return [Source(Kind.SHARD, path) for path in parts]
    manifests = [name for name in names if _is_manifest(name) or name == "metadata.parquet"]
    chosen = [name for name in manifests if name.lower().startswith("metadata.")]
    if not chosen and not has_pairs and not any(name.lower().endswith(".parquet") for name in names):
        chosen = [name for name in manifests if set_of(name)]
    return [Source(Kind.LISTING, folder / name, own_name=True) for name in chosen]


def _that_count(root: Path, sources: list[Source], split: str) -> list[Source]:
    kinds = {source.kind for source in sources}
    if kinds & {Kind.CHAPTER, Kind.PAIRS}:  # Among these, a table counts only as the listing of a set's own folder.
        wanted = {Kind.CHAPTER} if Kind.CHAPTER in kinds else {Kind.PAIRS, Kind.LOOSE}
        return [
            source
            for source in sources
            if (source.kind in wanted and source.names)
            or (source.kind is Kind.LISTING and set_of(source.path.parent.name))
        ]
    unnamed = [source for source in sources if source.kind is Kind.UNNAMED]
    unpacked = any(match_pairs(source.names) for source in sources)
    wanted = kinds & {Kind.LISTING, Kind.SHARD}
    if not wanted and not (unnamed and unpacked):
        wanted = kinds & {Kind.ARCHIVE}
    if wanted:
        return [source for source in sources if source.kind in wanted]
    if not unnamed:
        raise UserError(
            f"{root} holds no corpus for data.{split}: no recording with a .txt of the same name beside it, no "
            "manifest or shard, and no Kaldi, LibriSpeech, MLS or Sphinx layout"
        )
    top = min(len(source.path.parts) for source in unnamed)
    return [source for source in unnamed if len(source.path.parts) == top]


def _named_parts(root: Path, source: Source) -> list[str]:
    parts = source.path.relative_to(root).parts
    is_file = source.kind not in (Kind.CHAPTER, Kind.PAIRS, Kind.LOOSE)
    return [part for part in (parts[:-1] if is_file and not source.own_name else parts) if set_of(part)]


def _without_supersets(sources: list[Source]) -> list[Source]:
    """Beside Kaldi's train_nodev, train holds the validation set too."""
    folders = {source.path.parent for source in sources if source.kind is Kind.LISTING}
    whole = {f.parent / WITHOUT_DEV.sub("", f.name) for f in folders if WITHOUT_DEV.search(f.name)}
    return [source for source in sources if source.kind is not Kind.LISTING or source.path.parent not in whole]
