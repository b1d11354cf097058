"""Options that can also come from the environment or a TOML file. Flags beat both."""

import tomllib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

_KEYS: set[str] = set()
"""Every setting of every command, so that one file can serve them all."""


def setting(flag: str, *names: str, **attributes: Any) -> Callable[[F], F]:
    key = flag.removeprefix("--")
    _KEYS.add(key)
    variable = "STREAM_SVM_" + key.upper().replace("-", "_")
    return click.option(flag, *names, envvar=variable, show_default=True, **attributes)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _load(context: click.Context, _: click.Parameter, file: BinaryIO | None) -> None:
    if file is None:
        return
    try:
        table = tomllib.load(file)
    except ValueError as error:
        raise click.BadParameter(f"{file.name} is not TOML: {error}") from error
    options = {option.opts[0].removeprefix("--"): option for option in context.command.params}
    context.default_map = {}
    for written, value in table.items():
        key = written.replace("_", "-")
        if key not in _KEYS:
            raise click.BadParameter(f"{file.name} has the unknown key {written!r}")
        if option := options.get(key):
            values = list(_texts(value))
            if len(values) != 1 and not option.multiple:
                raise click.BadParameter(f"{written!r} in {file.name} takes one value")
            context.default_map[str(option.name)] = values if option.multiple else values[0]


def _texts(value: object, path: tuple[str, ...] = ()) -> Iterator[str]:
    """A TOML value as it would be typed after the flag. A table gives KEY=VALUE pairs."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, path)
    else:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        yield f"{'.'.join(path)}={text}" if path else text


config_option = click.option(
    "--config",
    type=click.File("rb"),
    envvar="STREAM_SVM_CONFIG",
    is_eager=True,
    expose_value=False,
    callback=_load,
    help="A TOML file of options.",
)
