"""Spreads a large frame over several commits, so that no prediction waits for all of it."""

from collections.abc import Iterable, Iterator

INSTALMENT_BYTES = 4 * 1024 * 1024


class Instalments:
    def __init__(self, records: Iterable[bytes], at_once: bool = False) -> None:
        self._records, self._at_once = iter(records), at_once
        self._next: bytes | None = None
        self.done = False
        """Whether the last record has been given."""

    def take(self, at_least: int = 0) -> Iterator[bytes]:
        """One commit's records."""
        left = max(at_least, INSTALMENT_BYTES)
        while not self.done and (left > 0 or self._at_once):
            record, self._next = self._next or next(self._records), next(self._records, None)
            self.done, left = self._next is None, left - len(record)
            yield record
