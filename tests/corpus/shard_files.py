"""Recordings with their texts, written as shards."""

import io
import json
import tarfile


def write_parquet(path, files, **options):
    import pyarrow.parquet

    path.parent.mkdir(exist_ok=True)
    rows = [{"audio": {"bytes": file.read_bytes(), "path": file.name}, "sentence": text} for file, text in files]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, **options)
    return path


def write_tar(path, members):
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def write_webdataset(path, files, as_json=False):
    members = {}
    for file, text in files:
        said = {f"{file.stem}.json": json.dumps({"text": text})} if as_json else {f"{file.stem}.txt": text}
        members |= {file.name: file.read_bytes()} | {name: text.encode() for name, text in said.items()}
    return write_tar(path, members)
