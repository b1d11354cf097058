"""The states that release 6880308 stored open whole, and go on as they did there, bit for bit."""

import gzip

import pytest
from msgspec.msgpack import decode

from tests.compatibility.pins import results, states

DELTA, SNAPSHOT, CHANGES = 1, 2, 3
WAITING_TABLES = {0, 1, 2}
"""Examples, labels, and answered ids."""


@pytest.fixture(scope="module")
def pins():
    return results.read(states.FOLDER / "pins.json")


@pytest.mark.parametrize("case", states.ALL_CASES)
def test_it_opens_whole(case, pins):
    results.check(states.figures(states.stored_log(case)), pins[f"{case}: opened"])


ALIKE = [case for case in states.CASES if case != "waiting"]
"""With entities, a late label now gives later examples features that the release lacked."""


@pytest.mark.parametrize("case", ALIKE)
def test_it_goes_on_alike(case, pins):
    results.check(states.going_on(case), pins[f"{case}: going on"])


@pytest.mark.parametrize("case", [case for case in ALIKE if states.CASES[case].shards == 1])
def test_it_rolls_back_alike(case, pins):
    pinned = pins[f"{case}: rolled back"]
    assert pinned != pins[f"{case}: going on"]["predictions"]
    results.check(states.rolled_back(case), pinned)


@pytest.mark.parametrize("case", ["waiting", *states.ON_TIMEOUT_CASES])
def test_the_same_labels_join_the_same_examples(case, pins):
    def accounts(result):
        counts = results.counts_of(result["shards"][0]["totals"])
        return result["predictions"]["digests"]["id"], result["late_labels"], counts

    assert accounts(states.going_on(case)) == accounts(pins[f"{case}: going on"])


def test_a_rollback_with_waiting_examples_goes_on_from_the_same_steps(pins):
    found, pinned = states.rolled_back("waiting"), pins["waiting: rolled back"]
    assert found["samples"]["1"] == pinned["samples"]["1"]
    assert found["digests"]["step"] == pinned["digests"]["step"]


@pytest.mark.parametrize("case", states.ON_TIMEOUT_CASES)
def test_on_timeout_learns_and_counts_each_example_once_by_its_label(case, pins):
    found, pinned = states.after_all_waits(case), pins[f"{case}: after all waits"]
    results.check(found, pinned)
    examples, positives = pinned["examples"] + states.CLOSING, pinned["positives"]
    assert (found["step"], found["learned"]) == (examples, [examples - positives, positives])


def frames(case, topic="state"):
    """Each frame's kind and parts in partition 0, read as docs/formats.md describes format 2."""
    topics = decode(gzip.decompress((states.FOLDER / f"{case}.msgpack.gz").read_bytes()))
    found, parts, part = [], [], b""
    for _, _, value in topics[f"{states.NAME}.{topic}"][0]:
        assert value[:6] == b"SSVM\2\0"
        kind, ending, part = value[6], value[7], part + value[24:]
        if ending:
            parts, part = [*parts, part], b""
        if ending == 2:
            found += [(kind, list(map(decode, parts)))] if kind else []
            parts = []
    return found


def models(case):
    return [decode(parts[0]["model"]) for _, parts in frames(case)]


@pytest.mark.parametrize("case", states.ALL_CASES)
def test_the_fixtures_hold_what_they_are_kept_for(case, pins):
    options, opened = states.ALL_CASES[case].options, pins[f"{case}: opened"]
    (first, *later), (snapshot, *deltas) = frames(case), models(case)
    assert first[0] == SNAPSHOT and {kind for kind, _ in later} == {DELTA}
    assert 0 < opened["history"][-1]["step"] < opened["shards"][0]["step"]
    assert snapshot["fields"] and any(delta["fields"] for delta in deltas)
    if case.startswith("journal"):
        assert any(delta["journal"] for delta in deltas)
    if "--entity" in options:
        assert snapshot["entities"] and any(delta["entities"] for delta in deltas)
    if "--per" in options:
        assert len(opened["shards"][0]["tenants"]) > 1
    if "--flag-rate" in options:
        assert opened["shards"][0]["flags"]["flagged"] > 0
    if "--label-wait" in options:
        for some in ([first], later):
            pages = [page for _, parts in some for page in parts[1:]]
            assert {page["table"] for page in pages if page["payloads"]} == WAITING_TABLES


def test_the_fixtures_hold_a_broken_field_and_changes_yet_to_merge(pins):
    assert pins["tenants: opened"]["fields"][0]["broken"] == "missing"
    assert frames("shards", "exchange")[-1][0] == CHANGES
    assert min(shard["step"] for shard in pins["shards: opened"]["shards"]) < 100
