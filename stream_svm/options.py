"""The options that `run` and `replay` share, as plain values."""

from msgspec import Struct
from msgspec.structs import replace

DEFAULT_MAX_FEATURES = 1_000_000
DEFAULT_MAX_ENTITIES = 1_000_000
DECISION_OPTIONS = ("threshold", "flag_rate", "flag_by", "reasons", "review_rate")
"""They add to each prediction, and change no score."""


class ModelOptions(Struct, frozen=True, kw_only=True):
    """What a model is and how it reads features. These are stored with the model."""

    lam: float | None = None
    classes: tuple[str, ...] = ()
    multiclass: bool = False
    class_weight: tuple[str, ...] = ()
    """Either ("balanced",) or items such as "spam=5"."""
    text: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    cross: tuple[str, ...] = ()
    """Items such as "country,device"."""
    interactions: bool = False
    per: tuple[str, ...] = ()
    """One field at most."""
    max_features: int = DEFAULT_MAX_FEATURES
    entity: tuple[str, ...] = ()
    max_entities: int = DEFAULT_MAX_ENTITIES
    datetime: tuple[str, ...] = ()
    time_field: str = ""
    """The name that the hour and weekday of an example's time go by."""
    timezone: str = "UTC"
    threshold: float | None = None
    flag_rate: float | None = None
    flag_by: str = ""
    reasons: int = 0
    review_rate: float | None = None
    legacy_input: bool = False
    """True of a model from before 0.3, which goes on reading its fields and making its products as
    it did. CHANGELOG.md lists the differences."""
    known_numbers: tuple[str, ...] = ()
    known_categories: tuple[str, ...] = ()
    """What the model had learned of its fields when it was loaded from a file."""

    def with_reading_of(self, stored: "ModelOptions") -> "ModelOptions":
        """These options, with the three that no flag sets taken from a stored model's."""
        return replace(
            self,
            legacy_input=stored.legacy_input,
            known_numbers=stored.known_numbers,
            known_categories=stored.known_categories,
        )

    def known_fields(self) -> dict[str, str]:
        """For each known field: "numbers", "categories" or "both"."""
        known = dict.fromkeys(self.known_numbers, "numbers")
        return known | {f: "both" if f in known else "categories" for f in self.known_categories}

    @property
    def flagging(self) -> bool:
        return self.threshold is not None or self.flag_rate is not None


class Fields(Struct, frozen=True, kw_only=True):
    """Dotted paths to the parts of a message.

    A `features` of "." is the record itself, and one of "" means that messages hold only labels.
    """

    id: str = "id"
    label: str = "label"
    weight: str | None = None
    """None is `weight`, except where that is among the features: see `weight_path`."""
    features: str = "features"
    time: str = ""
    timezone: str = "UTC"
    """For times that are written without one."""
    keep: tuple[str, ...] = ()
    """Paths whose values are copied to the prediction."""
    kept_under: str = ""
    """A prefix of those paths, for messages that gather the values in one object."""
    columns: "Fields | None" = None
    """For messages made from a table, the names of its columns, which errors should quote."""
    label_value: str | None = None
    """The label of a message that has none at `label`. One that has another is refused."""
    label_weight: float | None = None
    """Multiplies the weight of each message that holds only a label."""
    label_wait: bool = False
    """Whether examples wait, so that a label without features can join one."""
    on_timeout: str | None = None
    """The label that an example is assumed to have if it gets none."""

    def weight_path(self, options: ModelOptions, flat: bool) -> str:
        """Where the weight is, or "". `flat` says that the record's other fields are features."""
        if self.weight is not None:
            return self.weight
        return "" if flat and not options.legacy_input else "weight"


class LabelWait(Struct, frozen=True, kw_only=True):
    """How long, in event time, and how many examples may wait for a late label."""

    wait_ms: int
    max_pending: int | None = None
    on_timeout: str | None = None
    """The label that an example is assumed to have until another comes."""
