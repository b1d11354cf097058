"""Optional dependencies: a missing one is named, with the command that installs it."""

from importlib import import_module

from stream_svm.errors import MissingExtra


def require(module: str, extra: str, job: str) -> None:
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        message = f"{job} needs the extra {extra!r}: pip install 'stream-svm[{extra}]'"
        raise MissingExtra(message) from error
