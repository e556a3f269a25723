"""Makes a function of a config into a command, whose values need no quotes beyond the shell's."""

import functools
import sys
from collections.abc import Callable, Sequence

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig


def command(config_name: str) -> Callable[[Callable[[DictConfig], None]], Callable[[], None]]:
    def decorate(function: Callable[[DictConfig], None]) -> Callable[[], None]:
        run = hydra.main(config_path="pkg://asr_app.conf", config_name=config_name, version_base="1.3")(function)

        @functools.wraps(function)
        def main() -> None:
            sys.argv[1:] = with_quotes(sys.argv[1:])
            run()

        return main

    return decorate


def with_quotes(arguments: Sequence[str]) -> list[str]:
    """Quotes the values that Hydra would refuse, such as `café (2).wav` or `[o'brien,new york]`."""
    sweeping = not {"-m", "--multirun"}.isdisjoint(arguments) or "hydra.mode=MULTIRUN" in arguments
    return [_readable(word, sweeping) if "=" in word and not word.startswith("-") else word for word in arguments]


def _readable(argument: str, sweeping: bool) -> str:
    try:
        if not OverridesParser.create().parse_overrides([argument])[0].is_sweep_override() or sweeping:
            return argument
    except HydraException:
        pass
    key, _, value = argument.partition("=")
    if value.startswith("[") and value.endswith("]"):
        return f"{key}=[{_quoted_items(value[1:-1])}]"
    return f"{key}={_quoted_items(value) if sweeping else _quoted(value)}"


def _quoted_items(text: str) -> str:
    return ",".join(_quoted(item.strip()) for item in text.split(","))


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()
