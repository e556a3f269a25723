"""Where the sets of a corpus that is known by name lie, below `data.root`."""

from pathlib import Path

from asr_app.errors import UserError
from asr_app.paths import user_path

_AN4_VALIDATION = 100  # The first training utterances, as in ESPnet's recipe.
_LIBRISPEECH_TRAIN = {
    "librispeech_100": ["train-clean-100"],
    "librispeech_960": ["train-clean-100", "train-clean-360", "train-other-500"],
}


def locate(corpus: str, root: str | None, split: str) -> tuple[list[Path], slice]:
    """The set's paths, and which of their rows belong to it."""
    if corpus == "an4":
        wanted = "a clone of github.com/cmusphinx/an4, which holds etc/ and wav/"
        names = [f"etc/an4_{'test' if split == 'test' else 'train'}.fileids"]
        part = {"train": slice(_AN4_VALIDATION, None), "valid": slice(_AN4_VALIDATION), "test": slice(None)}[split]
    else:
        sets = {"train": _LIBRISPEECH_TRAIN[corpus], "valid": ["dev-clean"], "test": ["test-clean"]}
        wanted = f"the folder that holds {', '.join(name for names in sets.values() for name in names)}"
        names, part = sets[split], slice(None)
    if root is None:
        raise UserError(f"give data.root=DIR, {wanted}")
    folder = user_path(root)
    if corpus != "an4" and (folder / "LibriSpeech").is_dir():  # The folder that the archives were unpacked in.
        folder /= "LibriSpeech"
    for name in names:
        if not (folder / name).exists():
            raise UserError(f"{folder / name} does not exist; data.root must be {wanted}")
    return [folder / name for name in names], part
