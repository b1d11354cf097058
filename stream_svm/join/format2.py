"""The waiting rows of formats 1 and 2, which kept three tables in the state topic."""

from collections.abc import Iterator

import numpy as np

from stream_svm.compiled.strings import ByteStrings
from stream_svm.join.pages import PAGE_ROWS
from stream_svm.join.rows import EARLY_LABEL, EXAMPLE, LEARNED_ID, ROW, Rows, saved_in
from stream_svm.model.batches import UNLABELLED
from stream_svm.model.storage.format2 import SAVED_PREDICTION
from stream_svm.model.storage.formats import read_page
from stream_svm.model.storage.forms import reading
from stream_svm.model.storage.sections import from_sections

_ROW = np.dtype(
    [
        *[("low", "u8"), ("high", "u8"), ("time", "i8"), ("weight", "f8")],
        *[("partition", "i4"), ("detail", "i4")],  # A label's class, or a count of scores.
    ]
)
_KEY_BYTES = 16
_NO_ANSWER = bytes(_ROW.itemsize)


class Tables:
    """Examples, early labels, and ids that have had a label. Each maps a key to row + payload."""

    def __init__(self) -> None:
        self._tables: list[dict[bytes, bytes]] = [{}, {}, {}]

    def __len__(self) -> int:
        return self.pending + len(self._tables[1])

    def __bool__(self) -> bool:
        return True

    @property
    def pending(self) -> int:
        return len(self._tables[0])

    def apply(self, data: bytes) -> None:
        with reading("a page of waiting rows"):
            page = read_page(data)
            arrays = from_sections(page.sections, {"removed": np.dtype("u8"), "rows": _ROW})
            table = self._tables[page.table]
        if "removed" in arrays:
            for key in arrays["removed"].view(f"V{_KEY_BYTES}").ravel().tolist():
                table.pop(key, None)
        if "rows" in arrays:
            rows = arrays["rows"].view(f"V{_ROW.itemsize}").tolist()
            for row, payload in zip(rows, page.payloads, strict=True):
                table.pop(row[:_KEY_BYTES], None)
                table[row[:_KEY_BYTES]] = row + payload

    def in_order(self) -> Iterator[Rows]:
        """As today's rows. Under `--on-timeout`, an example's label was kept as its answer."""
        examples, labels, answers = self._tables
        items = [(EXAMPLE, item) for item in examples.values()]
        items += [(EARLY_LABEL, item) for item in labels.values()]
        items += [(LEARNED_ID, item) for key, item in answers.items() if key not in examples]
        times = np.frombuffer(b"".join(item[: _ROW.itemsize] for _, item in items), _ROW)["time"]
        order = np.argsort(times, kind="stable").tolist()
        for start in range(0, len(order), PAGE_ROWS):
            yield _converted([items[i] for i in order[start : start + PAGE_ROWS]], answers)


def _converted(items: list[tuple[int, bytes]], answers: dict[bytes, bytes]) -> Rows:
    old = np.frombuffer(b"".join(item[: _ROW.itemsize] for _, item in items), _ROW)
    sources = [answers.get(item[:_KEY_BYTES]) if kind == EXAMPLE else item for kind, item in items]
    labels = np.frombuffer(b"".join(each or _NO_ANSWER for each in sources), _ROW)
    rows = np.zeros(len(items), ROW)
    rows["kind"], rows["has_label"] = [kind for kind, _ in items], list(map(bool, sources))
    rows["key"], rows["key_high"], rows["time"] = old["low"], old["high"], old["time"]
    rows["partition"], rows["assumed"] = old["partition"], UNLABELLED
    rows["weight"] = np.where(np.isnan(old["weight"]), 1.0, old["weight"])
    rows["label"] = np.where(rows["has_label"], labels["detail"], UNLABELLED)
    rows["label_time"], rows["label_weight"] = labels["time"], labels["weight"]
    rows["untaught"] = is_example = rows["kind"] == EXAMPLE
    rows["scores"] = old["detail"] * is_example

    head = _ROW.itemsize + SAVED_PREDICTION.itemsize
    predictions = b"".join(item[_ROW.itemsize : head] for kind, item in items if kind == EXAMPLE)
    for field in SAVED_PREDICTION.names or ():
        saved_in(rows)[field][is_example] = np.frombuffer(predictions, SAVED_PREDICTION)[field]
    return Rows(rows, ByteStrings.of([item[head:] for _, item in items]))
