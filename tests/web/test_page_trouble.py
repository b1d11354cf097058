"""The page never looks healthy when the daemon is not, in a real browser."""

import itertools
import threading
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect

from stream_svm.admin.controls import request
from stream_svm.log.memory import MemoryLog
from stream_svm.state.control import Control
from stream_svm.state.reading import state_topic
from stream_svm.web import status
from tests.support.site import site
from tests.support.threaded import Threaded
from tests.support.topics import send

HEALTHY = "Scoring and learning"


def payment(n):
    features = {"amount": 1000 * (n % 7), "country": ("NL", "DE")[n % 2]}
    return {"features": features, "label": features["amount"] > 3000}


@contextmanager
def sending(log, message):
    stop, numbers = threading.Event(), itertools.count()

    def keep_sending():
        while not stop.wait(0.05):
            send(log, "payments", map(message, itertools.islice(numbers, 50)))

    thread = threading.Thread(target=keep_sending)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.fixture
def daemon(page, monkeypatch):
    """A real one that has learned some payments, with its page open."""
    monkeypatch.setattr(status, "SILENT_SECONDS", 1.0)
    with closing(MemoryLog()) as log:
        log.create_topic("payments", 1, {})
        send(log, "payments", map(payment, range(500)))
        daemon = Threaded(log, "fraud", ["payments"]).wait_for("examples_total", 500)
        with site(daemon.service, registry=daemon.service.metrics.registry) as home:
            page.goto(home)
            yield daemon
        daemon.stop()


def test_the_cause_of_each_trouble_stands_at_the_top(daemon, page):
    log, names = daemon.service.log, daemon.config.names
    with sending(log, payment):
        expect(page.locator("#status.healthy")).to_have_text(HEALTHY)
    with sending(log, lambda n: {"features": payment(n)["features"]}):
        expect(page.locator("#status.warning")).to_have_text("Labels have stopped")
    with sending(log, payment):
        expect(page.locator("#status.healthy")).to_have_text(HEALTHY)
        request(log, names, Control(state_topic(log, names).id, "pause"))
        expect(page.locator("#status.warning")).to_have_text("Learning is paused")
    with sending(log, lambda n: b"not JSON"):
        expect(page.locator("#status.failure")).to_contain_text("Every message is dead-lettered")
        first = page.locator("#findings li").first
        expect(first.locator("code")).to_have_text(["malformed", "detail", "fraud.dead-letters"])
        expect(first).to_be_in_viewport()


def test_the_box_says_what_the_model_does_not_know(daemon, page):
    nothing = "No prediction: the model knows nothing in this example."
    for features, verdict, notes in [
        ('"amont": 3000', nothing, ["knows no field amont."]),
        ('"amount": "3000"', nothing, ["category 3000 in amount. If it is a number, leave out"]),
        ('"amount": 6000, "country": "FR"', "Predicts class 1.", ["category FR in country."]),
        ('"amount": 0, "country": 31', "Predicts class -1.", ["not know country as a number"]),
        ('"amount": 0', "Predicts class -1.", []),
    ]:
        page.fill("#example", f'{{"features": {{{features}}}}}')
        page.click("#try button")
        expect(page.locator("#verdict")).to_contain_text(verdict)
        expect(page.locator("#unknown li")).to_have_count(len(notes))
        assert all(note in page.inner_text("#unknown") for note in notes)
        assert page.is_visible("#explanation") == (verdict != nothing)


def test_the_probes_reasons_stand_at_the_top(service, page):
    service.restored, service.trouble = False, "Restoring shard 0."
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#findings .failure")).to_have_text("Not ready. Restoring shard 0.")
        service.restored, service.trouble = True, "the disk is full"
        expect(page.locator("#findings .failure")).to_have_text("Not ready. The disk is full")
        expect(page.locator("#status.failure")).to_have_text("Not ready")
        service.trouble, service.stuck = None, True
        expect(page.locator("#status.failure")).to_have_text("Stuck")
        service.stuck, service.role = False, "standby"
        expect(page.locator("#status.notice")).to_have_text("Standby")


def expect_lost_touch(page, cause):
    expect(page.locator("#status.failure")).to_contain_text("Lost touch. These figures are")
    expect(page.locator("#findings")).to_contain_text(cause)
    expect(page.locator("#live")).to_have_css("filter", "grayscale(1)")
    page.locator("footer").scroll_into_view_if_needed()
    expect(page.locator("h1")).not_to_be_in_viewport()
    expect(page.locator("#status")).to_be_in_viewport(ratio=1)
    assert page.title().startswith("Lost touch")


def test_a_hung_daemon_is_noticed_and_not_asked_again_and_again(service, page):
    describe, asked, released = service.describe, [], threading.Event()
    page.set_viewport_size({"width": 375, "height": 600})
    page.add_init_script("const now = Date.now; Date.now = () => 3 * now();")
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#status.healthy")).to_have_text(HEALTHY)
        service.describe = lambda: asked.append(1) or (released.wait(60) and describe())
        try:
            expect_lost_touch(page, "does not answer")
            assert len(asked) == 1
        finally:
            released.set()
        expect(page.locator("#status.healthy")).to_have_text(HEALTHY)
        expect(page.locator("#live")).to_have_css("filter", "none")


@pytest.mark.parametrize("code", [502, 200])
def test_a_proxys_page_is_not_taken_for_the_daemons_answer(service, page, code):
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#status.healthy")).to_have_text(HEALTHY)
        page.route(f"{home}/*", lambda route: route.fulfill(status=code, body="<html>Sorry"))
        expect_lost_touch(page, f"such as a proxy, answers in its place (HTTP {code})")


def test_a_restart_is_told_and_the_curve_is_kept(service, page):
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#chart .hinge").first).to_be_attached()
    expect_lost_touch(page, "does not answer")
    with site(service, port=int(home.rpartition(":")[2])):
        expect(page.locator("#findings")).to_contain_text("Restarted. The daemon started again")
        expect(page.locator("#chart .restart")).to_have_count(1)
        expect(page.locator("#chart polyline.hinge")).to_have_count(2)
