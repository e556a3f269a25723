"""Where the files in a tar lie, and the shards of NeMo's tarred sets."""

import functools
import re
import tarfile
from pathlib import Path
from typing import Any

from asr_app.audio.members import Stretch
from asr_app.corpus.check.cache import shard_index
from asr_app.corpus.check.problems import ProblemKind, RowError
from asr_app.errors import UserError

SHARDED_MANIFESTS = "sharded_manifests"
_FURTHER_SEGMENT = re.compile(r"-sub\d+$")  # NeMo stores a recording once, and names its later segments so.


def tar_members(path: Path) -> list[Stretch]:
    return [Stretch(*member) for member in shard_index(path, "members", lambda: _scan(path))]


def _scan(path: Path) -> list[Any]:
    members: dict[str, tuple[str, int, int]] = {}
    try:
        with path.open("rb") as file:
            if file.read(2) == b"\x1f\x8b":
                raise UserError(f"{path} is compressed, so it cannot be read in place; unpack it with gunzip")
            file.seek(0)
            with tarfile.open(fileobj=file, mode="r:") as tar:
                for entry in tar:
                    name = entry.name.removeprefix("./")
                    if entry.isreg() and not entry.issparse():
                        members[name] = (name, entry.offset_data, entry.size)
                    elif entry.islnk() and (target := members.get(entry.linkname.removeprefix("./"))):
                        members[name] = (name, *target[1:])
                file.seek(tar.offset)
                if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes any fault for the end.
                    raise tarfile.ReadError(f"it breaks off after {len(members):,} files")
                while rest := file.read(1 << 20):
                    if rest.strip(b"\0"):
                        raise tarfile.ReadError("more follows its end, as when tars are joined with cat")
    except tarfile.TarError as error:
        raise UserError(f"{path} is not a whole tar file ({error}); copy it again") from None
    return list(members.values())


class TarredAudio:
    """A manifest's rows name files in the audio_N.tar beside it."""

    def __init__(self, folder: Path, shards: list[str]) -> None:
        self._folder, self._shards = folder.absolute(), shards
        self._index = functools.lru_cache(maxsize=256)(self._read_index)

    @classmethod
    def beside(cls, manifest: Path, has_shard_ids: bool) -> "TarredAudio | None":
        """None unless this is the manifest of a tarred set."""
        if not (has_shard_ids or manifest.name.startswith("tarred_audio_manifest")):
            return None
        folder = manifest.absolute().parent
        folder = folder.parent if folder.name == SHARDED_MANIFESTS else folder
        shards = sorted(path.name for path in folder.glob("audio_*.tar"))
        return cls(folder, shards) if shards else None

    def find(self, written: str, shard: str | None) -> tuple[str, Stretch]:
        """NeMo may have changed a file's codec and suffix as it packed it."""
        index, stem = self._index(shard and f"audio_{shard}.tar"), written.rpartition(".")[0] or written
        if isinstance(index, str):
            raise RowError(f"this is a tarred set, and {index}", ProblemKind.UNDECODABLE)
        for name in (written, stem, _FURTHER_SEGMENT.sub("", stem)):
            if name in index:
                return index[name]
        where = f"audio_{shard}.tar" if shard else "any audio_N.tar"
        raise RowError(f"this is a tarred set, and {written} is not in {where} in {self._folder}", ProblemKind.NO_AUDIO)

    def _read_index(self, shard: str | None) -> dict[str, tuple[str, Stretch]] | str:
        """Of one shard or all, by name and by stem. Or what is wrong."""
        index = {}
        for path in (str(self._folder / name) for name in ([shard] if shard else self._shards)):
            try:
                for member in tar_members(Path(path)):
                    index[member.name] = index[member.name.rpartition(".")[0]] = (path, member)
            except (UserError, OSError) as error:
                return str(error) if isinstance(error, UserError) else f"{path} cannot be read: {error.strerror}"
        return index
