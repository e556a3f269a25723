"""Where a run comes from: nothing, a checkpoint, a hub model, or its own folder."""

from dataclasses import dataclass
from pathlib import Path

from asr_app.checkpoint.file import Checkpoint, load_checkpoint
from asr_app.checkpoint.training_state import TrainingState
from asr_app.errors import UserError
from asr_app.paths import user_path
from asr_app.pretrained.families import is_transducer, read_encoder, supported_type
from asr_app.pretrained.hub import is_transformers_model
from asr_app.pretrained.reading import HubEncoder
from asr_app.training.recipe import Recipe


@dataclass(frozen=True)
class Start:
    """With neither a checkpoint nor an encoder, the run starts from nothing."""

    checkpoint: Checkpoint | None = None  # A whole model.
    encoder: HubEncoder | None = None
    is_from_hub: bool = False
    resumes: TrainingState | None = None  # If the checkpoint is the run's own.

    @classmethod
    def of(cls, recipe: Recipe) -> "Start":
        """Of a new run. Weights are mapped from their files, and not yet read."""
        source = recipe.init_from
        if source is None:
            return cls()
        is_from_hub = is_transformers_model(source)
        if is_from_hub and not is_transducer(source):
            encoder = read_encoder(source, recipe.init_tokenizer == "keep", recipe.text.language)
            return cls(encoder=encoder, is_from_hub=True)
        return cls(load_checkpoint(Path(source)), is_from_hub=is_from_hub)


def require_source(source: str | None) -> None:
    """A quick check of `init_from`, which downloads no weights."""
    if source is None:
        return
    if is_transformers_model(source):
        supported_type(source)
    elif not user_path(source).exists():
        raise UserError(
            f"init_from={source} does not exist; give a run folder, a .ckpt file, a transformers folder, or "
            "hf://OWNER/MODEL for one on the Hugging Face Hub"
        )
