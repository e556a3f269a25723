"""Turns a composed config into frozen dataclasses, which check it."""

import dataclasses
import difflib
import re
import types
import typing
from collections.abc import Iterable
from typing import Any, TypeVar

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from asr_app.errors import UserError

T = TypeVar("T")

_KINDS = {
    int: "a whole number",
    float: "a number",
    str: "text",
    bool: "true or false",
    list: "a list",
    dict: "a section",
}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Where such a word is a name: "no" is Norwegian. So is it in any list.
_NAMES = re.compile(r".*\blanguage|data\.columns\..*")


def parse(config: DictConfig, schema: type[T]) -> T:
    """An unknown key, a missing one or a value of the wrong type is an error that names the key."""
    try:
        return _convert(OmegaConf.to_container(config, resolve=True, throw_on_missing=True), schema, "")
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key}=... is required; --help shows examples") from None
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def alternatives(kind: Any) -> tuple[Any, ...]:
    return typing.get_args(kind) if isinstance(kind, types.UnionType) else (kind,)


def unknown_key(prefix: str, name: str, known: Iterable[str]) -> UserError:
    guess = "".join(f"; did you mean {prefix}{match}?" for match in difflib.get_close_matches(name, list(known), 1))
    return UserError(f"{prefix}{name} is not a config key{guess or '; --help lists them'}")


def _convert(value: Any, kind: Any, key: str, in_list: bool = False) -> Any:
    if dataclasses.is_dataclass(kind):
        return _convert_section(value, kind, key)
    options = alternatives(kind)
    if kind is Any or (value is None and types.NoneType in options):
        return value
    if len(sections := [option for option in options if dataclasses.is_dataclass(option)]) == 1:
        return _convert_section(value, sections[0], key)
    if bool in options and int not in options and str(value) in ("0", "1"):
        return str(value) == "1"
    if type(value) in (str, bool) and not in_list and str(value).lower() in _BOOLEANS:
        if bool in options:
            return _BOOLEANS[str(value).lower()]
        if str in options and not _NAMES.fullmatch(key):
            unset = f"{key}=null sets none, and " if types.NoneType in options else ""
            raise UserError(f"{key} takes a path or a name, not true or false; {unset}./{value} is a file of that name")
    if type(value) in options:
        return value
    for option in options:
        if typing.get_origin(option) is dict and isinstance(value, dict):
            return value
        if typing.get_origin(option) is list and isinstance(value, list):
            return [_convert(item, typing.get_args(option)[0], key, in_list=True) for item in value]
        # YAML reads 1 as an int where a float is meant, 1e6 as a float where an int is, and a folder 2024 as an int.
        if type(value) is int and option in (float, str):
            return option(value)
        if type(value) is float and option is int and value.is_integer():
            return int(value)
    wanted = [_KINDS[typing.get_origin(option) or option] for option in options if option is not types.NoneType]
    raise UserError(f"{key} must be {' or '.join(wanted)}, not {value!r}")


def _convert_section(values: Any, schema: Any, key: str) -> Any:
    prefix = f"{key}." if key else ""
    kinds = {name: kind for name, kind in typing.get_type_hints(schema).items() if not name.startswith("_")}
    if not isinstance(values, dict):
        raise UserError(f"{key} is a section; set one of its keys, such as {prefix}{next(iter(kinds))}")
    for name in values:
        if name not in kinds:
            raise unknown_key(prefix, name, kinds)
    for field in dataclasses.fields(schema):
        if field.name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise UserError(f"{prefix}{field.name} is missing from the config")
    return schema(**{name: _convert(value, kinds[name], prefix + name) for name, value in values.items()})
