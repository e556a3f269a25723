"""From a manifest's rows, each as fields by role, to utterances: the files, channels and sets that they name."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from asr_app.audio.files import AudioFile
from asr_app.audio.members import Member
from asr_app.corpus.check.problems import Problem, RowError
from asr_app.corpus.discovery.sets import InSet, in_set, label_of, set_of
from asr_app.corpus.manifests.audio_paths import AudioPaths
from asr_app.corpus.manifests.channels import channels_by_value
from asr_app.corpus.manifests.fields import utterance_from_fields
from asr_app.corpus.manifests.rows import ReaderContext, Rows, refuse_if_skipped
from asr_app.corpus.shards.tars import TarredAudio

Record = tuple[str, dict[str, str]]  # A row's origin, and its fields.
Records = Callable[[], Iterator[Record | Problem]]  # Reads them from the start.

_SAMPLE_ROWS = 50


def read_records(manifest: Path, records: Records, context: ReaderContext) -> Rows:
    def column(role: str, rows: int | None = None) -> Iterator[str]:
        return (row[1].get(role, "").strip() for row in islice(records(), rows) if not isinstance(row, Problem))

    tarred = TarredAudio.beside(manifest, has_shard_ids=any(column("shard", _SAMPLE_ROWS)))
    paths = context.paths_in(manifest, () if tarred else column("audio", _SAMPLE_ROWS))
    text_paths: AudioPaths | None = None
    channels: dict[str, int] | None = None
    sets = _Sets(manifest, paths)

    def locate(fields: dict[str, str]) -> tuple[str, Member | None]:
        written = fields.get("audio", "").strip()
        return (paths(written), None) if tarred is None else tarred.find(written, fields.get("shard"))

    def some_files() -> Iterator[AudioFile]:
        taken: Counter[str] = Counter()
        for row in records():
            if isinstance(row, Problem) or not (value := row[1].get("channel")) or taken[value] == _SAMPLE_ROWS:
                continue
            taken[value] += 1
            if len(taken) > _SAMPLE_ROWS:
                return
            with suppress(RowError):
                path, member = locate(row[1])
                yield AudioFile(path, member=member)

    for record in records():
        if isinstance(record, Problem):
            yield record
            continue
        origin, fields = record
        yield from sets.changed_by(fields)
        try:
            refuse_if_skipped(fields.get("skip"))
            path, member = locate(fields)
            if "text_file" in fields and "text" not in fields:
                text_paths = text_paths or context.paths_in(manifest, column("text_file", _SAMPLE_ROWS))
                fields["text"] = context.transcript(Path(text_paths(fields["text_file"].strip())))
            channel = None
            if fields.get("channel"):
                if channels is None:
                    chosen, is_from_0 = context.columns.channel is not None, any(column("channel_from_0"))
                    channels = channels_by_value(column("channel"), chosen, is_from_0, manifest, some_files())
                channel = channels.get(fields["channel"].strip())
            yield utterance_from_fields(fields, path, origin, channel, member)
        except RowError as error:
            yield error.at(origin)


class _Sets:
    """A row's set is in its column. Failing that, its folders name it, unless the manifest is named for a set."""

    def __init__(self, manifest: Path, paths: AudioPaths) -> None:
        self._by_folder = not label_of([manifest.name])
        self._binding = manifest.name.lower().startswith("metadata.")
        self._base = paths.folder
        self._last: str | None = None

    def changed_by(self, fields: dict[str, str]) -> tuple[InSet, ...]:
        cell = fields.get("split")
        name = cell if cell is not None else fields.get("audio", "").replace("\\", "/").rpartition("/")[0]
        if name == self._last:
            return ()
        self._last = name
        if cell is not None:
            return (in_set(cell),)
        if not self._by_folder:
            return ()
        below = name.removeprefix(self._base)
        named = [] if below.startswith("/") else [part for part in below.split("/") if set_of(part)]
        return (InSet(label_of(named), "/".join(named), self._binding),)
