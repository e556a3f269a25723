"""Brings the contents of an older checkpoint up to today's format, a version at a time.

A migration sees only plain data, and uses none of the code that reads it, so that it stays true as that code changes.
"""

from collections.abc import Callable
from typing import Any

Contents = dict[str, Any]


def _encoder_owns_its_front_end(old: Contents) -> Contents:
    """Version 2 stores the encoder as a kind and its settings, and the feature statistics among its weights.

    Its text rules are new, so the old ones get their number.
    """

    def renamed(weights: dict[str, Any] | None) -> dict[str, Any] | None:
        return weights and {
            f"encoder.{name}" if name.startswith("normalization.") else name: value for name, value in weights.items()
        }

    model, training = old["model"], old["training"]
    settings = model["encoder"] | {"features": model["features"], "streaming": model.get("streaming", False)}
    if training is not None:
        identity = training["identity"] | {
            "model.encoder.kind": "transformer",
            "text.language": None,
            "model.durations": [],
        }
        training = training | {"identity": identity, "callbacks": {}}
    return old | {
        "model": {"encoder_kind": "transformer", "encoder_settings": settings}
        | {part: model[part] for part in ("predictor", "joiner")},
        "weights": renamed(old["weights"]),
        "averaged_weights": renamed(old["averaged_weights"]),
        "text": old["text"] | {"version": 1},
        "training": training,
    }


def _model_states_its_traits(old: Contents) -> Contents:
    """Version 3 stores what version 2 worked out from the encoder's kind, and has a field for each of the
    things that `adaptation` held.

    It keeps the training text out of new files. An old file's `language_model` and `training_words` pass through.
    """
    kind, settings = old["model"]["encoder_kind"], old["model"]["encoder_settings"]
    is_parakeet = kind == "transformers.parakeet"
    traits = {
        "is_styled": is_parakeet,
        "is_greedy": is_parakeet or (kind == "transformer" and settings["streaming"]),
        "ctc_leads": kind == "transformers.wav2vec2" and settings["new_layers"] is None,
        "levels": None if is_parakeet else old.get("levels", {"loudness": 0.05, "has_zeros": False}),
        "longest_seconds": None if is_parakeet else old.get("longest_seconds"),
        "calibration": {"slope": 0.9, "shift": -0.2, "floor": 0.015} if is_parakeet else {},
    }
    notes, training = old.get("adaptation") or {}, old["training"]
    if training is not None:
        shape = {f"adaptation.{key}": value for key, value in notes.get("shape", {}).items()}
        training = training | {
            "identity": training["identity"] | shape,
            "data": training.get("data"),
            "defaults": notes.get("defaults", {}),
            "start": notes["start"] | {"traits": traits} if "start" in notes else None,
        }
    had_nothing_to_choose = not kind.startswith("transformers.") and old["decoding"].get("lm") is None
    is_final = training is None and (had_nothing_to_choose or "calibrated" in notes)
    added = {"traits": traits, "decoding_alone": None, "training_audio": None, "is_final": is_final}
    return old | added | {"training": training}


# The first reads version 1. To change the format, add one here, and a run of the new version to tests/stored_runs.
_MIGRATIONS: tuple[Callable[[Contents], Contents], ...] = (_encoder_owns_its_front_end, _model_states_its_traits)
FORMAT_VERSION = len(_MIGRATIONS) + 1


def migrate(contents: Contents) -> Contents:
    for migration in _MIGRATIONS[contents["format_version"] - 1 :]:
        contents = migration(contents)
    return contents | {"format_version": FORMAT_VERSION}
