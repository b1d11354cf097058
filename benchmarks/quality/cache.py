"""The peers take minutes and stream-svm seconds, so the peers' errors are kept between runs."""

import hashlib
import json
import os
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

from benchmarks.quality import nonlinear, peers
from benchmarks.quality.streams import Stream

PEER_PACKAGES = ("river", "vowpalwabbit")
NONLINEAR_PACKAGES = ("lightgbm",)


def default_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "stream-svm", "quality")


def peer_errors(
    stream: Stream, delay: int, folder: Path, kind: ModuleType = peers
) -> dict[str, float]:
    """Keyed by the stream's content, the delay, the peers' versions and the code that runs them."""
    packages = PEER_PACKAGES + (NONLINEAR_PACKAGES if kind is nonlinear else ())
    code = [Path(str(module.__file__)).read_bytes() for module in (peers, kind)]
    key = stream.digest, delay, *map(version, packages), *code
    path = folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.tmp")
        draft.write_text(json.dumps(kind.peer_errors(stream, delay)))
        draft.replace(path)
    return json.loads(path.read_text())
