"""The `wer` and `report_options` settings."""

from dataclasses import dataclass

from asr_app.errors import UserError, require_choice, require_range


@dataclass(frozen=True)
class WerConfig:
    device: str

    def __post_init__(self) -> None:
        require_choice("wer.device", self.device, ("auto", "cpu", "gpu"))

    def check(self, device_type: str) -> None:
        if self.device == "gpu" and device_type != "cuda":
            raise UserError(f"wer=gpu needs a GPU, but the model runs on the {device_type}; use wer=cpu or wer=auto")


@dataclass(frozen=True)
class ReportConfig:
    audio_minutes: float | None = None  # To put into the page.
    absolute_paths: bool = False

    def __post_init__(self) -> None:
        require_range("report_options", self, "audio_minutes")
