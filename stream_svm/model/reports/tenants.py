"""Each tenant's count and losses, for `model show`."""

import numpy as np
from msgspec import Struct

from stream_svm.model.storage.store import Store


class Tenant(Struct, frozen=True):
    """Test-then-train means over the tenant's examples, on all shards."""

    value: str
    examples: int
    zero_one_loss: float | None
    hinge_loss: float | None
    weights: int
    """How many features have a weight of the tenant's own, counting its bias."""


def tenants(store: Store, field: str, most: int | None) -> list[Tenant]:
    """The busiest first."""
    rows = store.rows_in_use()["tallied"]
    counts = store.state.tenants[rows, 0]
    order = np.argsort(-counts["examples"], kind="stable")[:most]
    return [
        Tenant(
            value=store.name(row).removeprefix(field + "="),
            examples=examples,
            zero_one_loss=errors / examples if examples else None,
            hinge_loss=hinge / examples if examples else None,
            weights=weights,
        )
        for row, (weights, examples, errors, hinge) in zip(
            rows[order].tolist(), counts[order].tolist(), strict=True
        )
    ]
