"""Compiles a Protobuf schema with Google's compiler, for a registry that gives only its text."""

import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from stream_svm.errors import Unavailable

_SOURCE = "registered-schema.proto"
_SECONDS = 30
_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
_MAP_ENTRY = re.compile(r"\boption\s+map_entry\b")
_STAND_IN = "no_standard_descriptor_accessor"
"""Java's client spells a map as a message with `option map_entry = true`, which protoc refuses.
This option, which changes no encoding, marks those messages while the text is compiled."""


def imports_of(text: str) -> list[str]:
    """The files that it imports, and any that its comments seem to."""
    return _IMPORT.findall(text)


def compile_text(text: str, imports: Iterable[Any]) -> Any:
    """The file descriptor. `imports` has those of all that it imports, directly or not."""
    text = _MAP_ENTRY.sub(f"option {_STAND_IN}", text)
    command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--proto_path=.", _SOURCE]
    command += ["--descriptor_set_in=imports", "--descriptor_set_out=result"]
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, _SOURCE).write_bytes(text.encode())
            Path(folder, "imports").write_bytes(FileDescriptorSet(file=imports).SerializeToString())
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_SECONDS)
            if done.returncode == 0:
                [file] = FileDescriptorSet.FromString(Path(folder, "result").read_bytes()).file
                _restore_maps(file.message_type)
                return file
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"cannot compile a Protobuf schema: {error}") from None
    if -done.returncode in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        raise Unavailable("cannot compile a Protobuf schema: the compiler was stopped")
    errors = re.findall(rf"(?m)^{_SOURCE}:(.*)", done.stderr.decode(errors="replace"))
    raise ValueError(f"protoc refuses it, at line {errors[0]}" if errors else "protoc refuses it")


def _restore_maps(messages: Iterable[Any]) -> None:
    for message in messages:
        fields = [field.name for field in message.field]
        if getattr(message.options, _STAND_IN) and fields == ["key", "value"]:
            message.options.map_entry = True
        _restore_maps(message.nested_type)
