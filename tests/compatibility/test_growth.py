"""What an earlier release lacked takes its default, and what a later one adds is refused."""

import msgspec
import numpy as np
import pytest
from numpy.lib import recfunctions

from stream_svm.errors import Fatal
from stream_svm.join import pages
from stream_svm.model import Model, Totals
from stream_svm.model.checkpoint import image_of
from stream_svm.model.file import load
from stream_svm.model.storage.forms import FORMAT, Image, ModelFile, StoredUpdate
from stream_svm.model.storage.sections import Section, from_sections, record, to_sections
from stream_svm.options import LabelWait
from tests.support import streams
from tests.support.learning import feed, mixed_stream, new_model, scores_of
from tests.support.offline import replayed

FEATURES, LABELS = mixed_stream(100)
encode = msgspec.msgpack.encode


@pytest.fixture
def model():
    model = new_model()
    model.set_shards(2)
    feed(model, FEATURES, LABELS)
    return model


@pytest.fixture(params=["snapshot", "delta", "file"])
def opened(request, tmp_path):
    """Stores an image in one of three ways, and opens it."""

    def opened(image):
        if request.param == "snapshot":
            return Model.from_snapshot(encode(image))
        if request.param == "delta":
            follower = new_model()
            follower.apply_delta(encode(msgspec.structs.replace(image, whole=False)))
            return follower
        path = tmp_path / "model.json"
        path.write_bytes(msgspec.json.encode(ModelFile(FORMAT, image, image.checksum())))
        return load(path)

    return opened


def array(stored, name):
    return from_sections({name: stored.sections[name]}, {name: None})[name]


def drop(stored, name, *fields):
    stored.sections |= to_sections({name: recfunctions.drop_fields(array(stored, name), fields)})


def test_a_missing_field_is_as_in_a_new_model(model, opened):
    image = image_of(model)
    drop(image, "calibration", "curve")
    drop(image, "totals", "inside_margin")
    older = opened(image)
    assert scores_of(older, FEATURES) == scores_of(model, FEATURES)
    assert array(image_of(older), "calibration")["curve"].tolist() == [[0, 1, 1.5, 1]]
    assert model.report().totals.inside_margin > 0
    assert older.report().totals == msgspec.structs.replace(model.report().totals, inside_margin=0)


def test_a_missing_section_or_option_is_as_in_a_new_model(model, opened):
    image = image_of(model)
    del image.sections["totals"], image.sections["squared_gradients"], image.options["ignore"]
    older = opened(image)
    assert scores_of(older, FEATURES) == scores_of(model, FEATURES)
    assert (older.report().totals, older.options) == (Totals(), model.options)
    assert not older.learner.svm.squared_gradients.rows.any()
    feed(older, FEATURES, LABELS)
    assert (older.step, older.report().totals.examples) == (200, 100)


def test_a_model_with_no_sections_is_a_new_one(opened):
    assert opened(Image(FORMAT, {}, [], True, {})).snapshot() == new_model().snapshot()


@pytest.mark.parametrize(
    ("name", "section", "named"),
    [
        ("novelty", Section("f8", (1,), bytes(8)), "section 'novelty'"),
        ("totals", Section("examples:i8 novelty:i8", (1,), bytes(16)), "totals field 'novelty'"),
        ("totals", Section("examples:f8", (1,), bytes(8)), "section 'totals' as"),
        ("totals", Section("examples:i8*2", (1,), bytes(16)), "section 'totals' as"),
        ("blocks", Section("u1", (4096,), bytes(4096)), "section 'blocks' in the shape"),
        ("blocks", Section("O8", (1,), bytes(8)), "type 'O8'"),
    ],
)
def test_an_unknown_section_or_field_is_refused_by_name(model, opened, name, section, named):
    image = image_of(model)
    image.sections[name] = section
    with pytest.raises(Fatal, match=f"{named}.*upgrade stream-svm"):
        opened(image)


def test_an_unknown_option_or_key_is_refused_by_name(model, opened):
    image = image_of(model)
    with pytest.raises(Fatal, match=r"field `tenants`.*upgrade stream-svm"):
        Model.from_snapshot(encode(msgspec.structs.asdict(image) | {"tenants": []}))
    image.options["grids"] = 64
    with pytest.raises(Fatal, match=r"option 'grids'.*upgrade stream-svm"):
        opened(image)


def test_a_section_that_does_not_fill_its_shape_is_damage(model, opened):
    image = image_of(model)
    image.sections["weights"].data = image.sections["weights"].data[:-4]
    with pytest.raises(Fatal, match="damaged"):
        opened(image)


def test_fields_are_matched_by_name_and_stored_without_padding():
    old = np.array([(7, 2.5)], record(count=np.int8(0), mean=0.0))
    sections = to_sections({"a": old})
    assert (sections["a"].type, len(sections["a"].data)) == ("count:i1 mean:f8", 9)
    assert from_sections(sections, {"a": old.dtype})["a"].tolist() == [(7, 2.5)]
    new = record(mean=0.0, scale=1.0, count=0)
    assert from_sections(sections, {"a": new})["a"].tolist() == [(2.5, 1.0, 7)]


def test_an_update_that_lacks_a_field_is_merged(model):
    update = msgspec.msgpack.decode(model.take_changes(), type=StoredUpdate)
    whole, partial = new_model(), new_model()
    whole.merge(encode(update))
    drop(update, "calibration", "curve")
    partial.merge(encode(update))
    assert scores_of(partial, FEATURES) == scores_of(whole, FEATURES)
    assert array(image_of(partial), "calibration")["curve"].tolist() == [[0, 1, 1.5, 1]]
    update.sections["novelty"] = Section("f8", (1,), bytes(8))
    with pytest.raises(Fatal, match="section 'novelty'"):
        partial.merge(encode(update))


def test_a_page_of_rows_in_another_layout_is_refused():
    pipeline = replayed(streams.examples(3), label_wait=LabelWait(wait_ms=1000)).pipeline
    (page,) = map(pages.encode_page, pipeline.waiting.take_pages())
    assert len(pages.decode_page(page).new.rows) == 3
    for change in {"layout": 0}, {"tenants": []}:
        with pytest.raises(Fatal, match="upgrade stream-svm"):
            pages.decode_page(encode(msgspec.msgpack.decode(page) | change))
