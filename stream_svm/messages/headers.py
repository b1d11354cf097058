"""Schema ids that travel in record headers, so that the key and the value have no frame."""

from collections.abc import Iterable, Sequence

from stream_svm.errors import Fault, Reason
from stream_svm.messages.parsing import frame_of

Headers = Sequence[Iterable[tuple[str, bytes | None]] | None]
"""The headers of each record."""

_APICURIO = {"apicurio.value.globalId", "apicurio.value.contentId"}
_NOT_AN_ID = Fault(Reason.BAD_SCHEMA, "the header __value_schema_id holds no schema id")
_OTHER_IDS = Fault(
    Reason.BAD_SCHEMA,
    "the schema id is in Apicurio's own headers; on the producer, set "
    "apicurio.registry.headers.enabled=false and apicurio.registry.as-confluent=true",
)


def framed(column: Sequence[bytes | None], headers: Headers, part: str) -> dict[int, bytes]:
    """Each "key" or "value" whose frame is in a header, with that frame put before it."""
    name, found = f"__{part}_schema_id", {}
    for i, (data, own) in enumerate(zip(column, headers, strict=False)):
        if own and data is not None and frame_of(frame := dict(own).get(name) or b""):
            found[i] = frame + data
    return found


def header_faults(values: Sequence[bytes | None], headers: Headers) -> dict[int, Fault]:
    """The values that are not JSON, and whose headers name a schema in no way that can be read."""
    faults = {}
    for i, (value, own) in enumerate(zip(values, headers, strict=False)):
        if own and value is not None and not value.startswith(b"{"):
            given = dict(own)
            if (frame := given.get("__value_schema_id")) and not frame_of(frame):
                faults[i] = _NOT_AN_ID
            elif not frame and not _APICURIO.isdisjoint(given):
                faults[i] = _OTHER_IDS
    return faults
