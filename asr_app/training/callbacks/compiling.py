"""`trainer.compile`: the encoder's training passes go through torch.compile."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from asr_app.errors import UserError
from asr_app.torch_private import compiler_failure, compiling_for_any_sizes


class Compiling(Callback):
    """Parts are compiled in place, so the names of weights stay. Validation is too short to pay for its own graphs."""

    def __init__(self) -> None:
        self._eager = ExitStack()

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        module.model.encoder.compile_parts()

    def on_validation_start(self, *_: Any) -> None:
        self._eager.enter_context(torch.compiler.set_stance("force_eager"))

    def on_validation_end(self, *_: Any) -> None:
        self._eager.close()

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            with compiling_for_any_sizes(), self._eager:
                yield
        except compiler_failure() as error:
            raise UserError(
                "trainer.compile=true failed; it needs a C++ compiler, and Triton on a GPU. The run resumes without "
                f"it. ({str(error).strip().splitlines()[0]})"
            ) from None
