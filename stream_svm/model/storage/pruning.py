"""Takes rows out of a model, and closes the gaps so that nothing of them is left."""

import numpy as np

from stream_svm.compiled.arrays import Flags, Records
from stream_svm.features.tokens import hash_name
from stream_svm.model.storage.names import as_part, gather_names, mark_rows_with_part
from stream_svm.model.storage.store import Store


def rows_naming(store: Store, name: str) -> Flags:
    """[row]: whether it is the category `name`, a combination with it, or that tenant's."""
    state, key = store.state, hash_name(name)
    marks: Flags = state.entries["key"][: store.rows] == np.uint64(key)
    part = np.frombuffer(as_part(name.encode(errors="replace"), key), np.uint8)
    mark_rows_with_part(state.entries, state.names.ravel(), part, marks)
    return marks


def without_rows(store: Store, gone: Flags, settings: Records) -> Store:
    """A copy that has these settings. Without `--per` in them, no tenant may be left."""
    kept, numbers = np.flatnonzero(~gone), (np.cumsum(~gone) - 1).astype(np.uint32)
    marks = store.rows_in_use()
    of_rows = marks.keys() & {"added", "measured", "stepped", "tallied"}
    arrays = store.arrays(marks | {name: marks[name][~gone[marks[name]]] for name in of_rows})
    arrays |= {name: numbers[arrays[name]] for name in of_rows}
    arrays["owners"] = numbers[arrays["owners"]]
    arrays["names"] = gather_names(store.state, arrays["entries"])
    arrays["spelled"] = np.arange(len(arrays["names"]))
    core = arrays["core"]
    core["rows"], core["name_chunks"] = len(kept), len(arrays["names"])
    core["first_shared"] = numbers[core["first_shared"]]

    pruned = Store(settings)
    if not settings["per"][0]:
        del arrays["owners"]
    pruned.widen(len(store.state.class_counts))
    pruned.put({name: array for name, array in arrays.items() if array.size})
    if settings["per"][0]:
        owners = pruned.state.owners[: pruned.rows, 0]
        pruned.state.tenants["rows"][1 : pruned.rows, 0] = np.bincount(owners, None, pruned.rows)[
            1:
        ]
    return pruned
