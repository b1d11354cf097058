import json
import shutil
import time
from contextlib import contextmanager

import msgspec
import pytest
from playwright.sync_api import expect, sync_playwright

from stream_svm.messages import Decoder
from stream_svm.options import Fields
from stream_svm.pipeline.events import decode
from stream_svm.state.shard_state import describe
from stream_svm.web import curve
from stream_svm.web.server import serving, url
from tests.support.learning import new_model, rare_stream, run_numbers
from tests.support.needs import missing
from tests.support.offline import replayed

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
TAG = '<img src=x onerror="document.title=1"><b>bold</b>'

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        missing("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def page(browser):
    """A tab that fails its test if a script throws or the security policy refuses anything."""
    page = browser.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
    yield page
    page.close()
    assert errors == []


@contextmanager
def site(service, token=None):
    with serving(service, service.registry, ("127.0.0.1", 0), token) as address:
        yield url(address)


def test_a_late_visitor_sees_the_figures_and_the_curve_so_far(service, page, monkeypatch):
    monkeypatch.setattr(curve, "INTERVAL_SECONDS", 0.01)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    with site(service) as home:
        while len(page.request.get(f"{home}/curve").json()) < 30:
            time.sleep(0.05)
        page.goto(home)
        expect(page.locator("#chart polyline")).to_have_count(3)
        lines = page.evaluate("""Object.fromEntries(
            [...document.querySelectorAll("#chart polyline")]
            .map((line) => [line.classList[0], [...line.points].map((point) => point.y)]))""")
    assert len(lines["hinge"]) >= 30
    majority, hinge, zero_one = (lines[name][0] for name in ("majority", "hinge", "zero-one"))
    assert (zero_one - hinge) / (hinge - majority) == pytest.approx(0.22 / 0.14, rel=1e-3)
    shown = {"step": "2,000", "hinge": "0.300", "zero-one": "8.0%", "majority": "44.0%"}
    shown |= {"wrong": "10.0%", "inside": "30.0%", "beyond": "60.0%"}
    assert {name: page.inner_text(f"#{name}") for name in shown} == shown
    assert all(address.startswith(home) for address in requests)


def test_names_that_look_like_html_stay_text(service, page):
    service.name = TAG
    service.strongest = [[TAG, 2.0]]
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#strongest bdi")).to_have_text([TAG])
        page.click("#try button")
        expect(page.locator("#contributions bdi")).to_have_text([TAG, "bias"])
        page.fill("#example", TAG)
        page.click("#try button")
        expect(page.locator("#verdict")).to_have_text(f"no features in {TAG}")
    assert page.inner_text("#name") == TAG
    assert page.locator("img, b").count() == 0
    assert page.title() == "stream-svm"


def test_the_bars_of_an_explanation_add_up_to_the_score(service, page):
    service.strongest = [[f"word={n}", n - 5.0] for n in range(15)]
    with site(service) as home:
        page.goto(home)
        page.fill("#example", '{"features": {"word": "1"}}')
        page.click("#try button")
        expect(page.locator("#verdict")).to_contain_text("score 30.250")
    assert service.asked == [([b'{"features": {"word": "1"}}'], True)]
    values = page.locator("#contributions span").all_inner_texts()
    assert sum(float(value.replace("−", "-")) for value in values) == 30.25


def test_the_suggested_example_has_the_fields_of_a_multiclass_text_model(service, page):
    service.classes, service.options = ["a", "b"], {"multiclass": True, "text": ["note"]}
    service.strongest = [["amount → a", 3.0], ["note:free text → b", 2.0], ["at=9:30 → a", 1.0]]
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#strongest li")).to_have_count(3)
        suggested = json.loads(page.input_value("#example"))
        expect(page.locator("#ranking")).to_be_hidden()
    assert suggested == {"features": {"amount": 1, "note": "free text", "at": "9:30"}}


def test_the_page_asks_for_the_token(service, page):
    with site(service, "s3crét") as home:
        page.goto(home)
        page.fill("#token", "guess")
        page.click("#login button")
        expect(page.locator("#status")).to_have_text("wrong token")
        expect(page.locator("#live")).to_be_hidden()
        page.fill("#token", "s3crét")
        page.click("#login button")
        expect(page.locator("#step")).to_have_text("2,000")
        expect(page.locator("#login")).to_be_hidden()
        assert page.url == f"{home}/"


def test_the_page_tells_of_trouble(service, page):
    service.restored, service.trouble = False, "restoring"
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#status.trouble")).to_have_text("restoring")
        service.restored, service.trouble = True, "the broker does not answer"
        expect(page.locator("#status.trouble")).to_have_text("the broker does not answer")
        service.trouble = None
        expect(page.locator("#status:not(.trouble)")).to_have_text("active")
    expect(page.locator("#status.trouble")).to_have_text("the daemon does not answer")


def test_long_names_do_not_widen_a_narrow_page(service, page):
    service.name = "n" * 200
    service.strongest = [["w" * 500, 1e200]]
    page.set_viewport_size({"width": 340, "height": 700})
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#strongest li")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") == 340


@pytest.mark.parametrize("width", [340, 1200])
def test_the_precision_recall_curve_of_a_real_model(service, page, width):
    model = new_model(flag_rate=0.02)
    run_numbers(model, *rare_stream(30_000, 0.02))
    facts, report = service.describe() | describe(model), model.report()
    service.describe = lambda: facts
    page.set_viewport_size({"width": width, "height": 700})
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#precision-recall polyline")).to_have_count(2)
    line, dot, room = page.evaluate("""() => {
        const svg = document.querySelector("#precision-recall"), dot = svg.querySelector("circle");
        return [[...svg.querySelector(".all").points].map(({ x, y }) => [x, y]),
                [dot.cx.baseVal.value, dot.cy.baseVal.value], svg.clientWidth]; }""")
    (left, top), (right, bottom), curve = (
        line[0],
        line[-1],
        model.monitor.histogram.precision_recall()["all"],
    )
    assert 0 < left < room / 5 < room * 0.9 < right < room
    assert (dot[0] - left) / (right - left) == pytest.approx(report.flags.recall, abs=1e-3)
    first, last = curve[0].precision, curve[-1].precision
    drawn = [first + (last - first) * (y - top) / (bottom - top) for _, y in [*line[::2], dot]]
    assert drawn == pytest.approx([p.precision for p in [*curve, report.flags]], abs=1e-3)
    assert page.inner_text("#auc-recent") == f"{report.ranking['recent'].auc:.3f}"
    assert page.inner_text("#flag-precision") == f"{report.flags.precision:.1%}"
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_figures_with_nothing_to_measure_say_so(service, page):
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#auc-all")).to_have_text("n/a")
        expect(page.locator("#precision-recall")).to_contain_text("both classes")
        expect(page.locator("#flags")).to_be_hidden()


@pytest.mark.parametrize("width", [340, 1200])
def test_the_fields_and_the_advice_of_a_real_model(service, page, width):
    name = TAG + "w" * 70
    rows = [{"amount": i % 7, name: 1 if i < 1000 else None} for i in range(1500)]
    messages = [{"features": row, "label": row["amount"] > 3} for row in rows]
    service.fields, service.advice = replayed(messages).pipeline.model.health()
    page.set_viewport_size({"width": width, "height": 700})
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#fields bdi")).to_have_text([name, "amount"])
    assert page.locator("#fields .broken td").all_inner_texts()[:2] == ["0.0%", "1.00"]
    expect(page.locator("#fields .broken small")).to_have_text("missing")
    expect(page.locator("#advice li")).to_contain_text(f"Field '{name}' has gone missing")
    assert page.locator("img, b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("path", [".", "order.details", "after", "payload.after"])
def test_the_suggested_example_fits_the_features_field(service, page, path):
    service.features_field, service.options = path, {"entity": ["card"], "time_field": "at"}
    service.strongest = [["card.idle", 3.0], ["at.hour=9", 2.0], ["amount", 1.0]]
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#strongest li")).to_have_count(3)
    expect(page.locator("#advice")).to_be_hidden()
    model, sample = new_model(), page.input_value("#example").encode()
    events = decode(Decoder(Fields(features=path)), model, [sample])
    assert msgspec.msgpack.decode(events.data) == {"card": "1", "amount": 1}
