"""A stored model finds its weights by key, so a feature's key may never change."""

from stream_svm.model.checkpoint import image_of
from stream_svm.model.encoding.vocabulary import ENTRY
from stream_svm.model.storage.sections import from_sections
from tests.support.learning import feed, new_model

# The name, kind and key of each row, as version 0.1.0 made them.
PINNED = {
    ("x", 0, 0xAF63F54C86021707),
    ("k=a", 1, 0x3D0A521935B8427C),
    ("note:hi", 2, 0x5BCF5E4BF3A62B3A),
    ("note:hi there", 3, 0x72CDFBB0A3A42160),
    ("note:there", 2, 0x5F0BC6DFD24E8A3D),
    ("note:there 12", 3, 0xF190C0327C320A10),
    ("note:#2", 4, 0x5ADDFB4BF2D90060),
    ("note:12", 2, 0x5B0D934BF301736A),
    ("x", 7, 0x31FF48778601D3AC),
    ("x", 7, 0x1066B92A53AE860C),
    ("x", 5, 0xE1F0EEE685C40AE6),
    ("x", 6, 0x0489B0321CFD9409),
    ("x", 6, 0xBBD1A5F54FCD80A1),
}


def test_every_kind_of_term_keeps_its_key():
    model = new_model(text=("note",))
    examples = [{"x": x, "k": "a", "note": "hi there 12"} for x in (1, 1, 1, -2, 1, 1, -2, 1)]
    feed(model, examples, [1, 0] * 4)
    stored = from_sections({"entries": image_of(model).sections["entries"]}, {"entries": ENTRY})
    rows = stored["entries"][["kind", "key"]].tolist()
    assert set(rows) == {(kind, key) for _, kind, key in PINNED}
    assert {kind for kind, _ in rows} == set(range(8))
