"""What the page shows of a model, in a real browser."""

import json
import time

import msgspec
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from stream_svm.messages import Decoder
from stream_svm.model import Totals
from stream_svm.model.monitor.flags import Flagging
from stream_svm.model.monitor.ranking import Ranking
from stream_svm.options import Fields
from stream_svm.pipeline.events import decode
from stream_svm.state.shard_state import describe
from stream_svm.web import readings
from tests.support.learning import new_model, rare_stream, run_numbers
from tests.support.offline import replayed
from tests.support.site import site, waits

TAG = '<img src=x onerror="document.title=1"><b>bold</b>'
OVERFLOWING = """[...document.querySelectorAll("h1, li, bdi, th, textarea")]
    .filter((node) => node.scrollWidth > node.clientWidth + 1 && node.clientWidth
        || node.tagName === "TEXTAREA" && node.scrollHeight > node.clientHeight)
    .map((node) => node.textContent || node.value)"""
CLIPPED = """[...document.querySelectorAll("svg text")].filter((text) => {
    const [own, room] = [text, text.ownerSVGElement].map((node) => node.getBoundingClientRect());
    return own.left < room.left || own.right > room.right
        || own.top < room.top || own.bottom > room.bottom;
}).map((text) => text.textContent)"""
CARDS = "[...document.querySelectorAll('#losses, #ranking')].map((card) => card.id)"


def test_a_late_visitor_sees_the_figures_and_the_curve_so_far(service, page, monkeypatch):
    monkeypatch.setattr(readings, "INTERVAL_SECONDS", 0.01)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    with site(service) as home:
        while len(page.request.get(f"{home}/status").json()["points"]) < 30:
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
        expect(page.locator("#contributions bdi")).to_have_text([TAG])
        page.fill("#example", TAG)
        page.click("#try button")
        expect(page.locator("#verdict")).to_have_text(f"no features in {TAG}")
        assert (page.inner_text("#name"), page.title()) == (TAG, TAG)
    assert page.locator("img, b").count() == 0


def test_the_bars_of_an_explanation_add_up_to_the_score(service, page):
    service.strongest = [[f"word={n}", n - 5.0] for n in range(15)]
    with site(service) as home:
        page.goto(home)
        page.fill("#example", '{"features": {"word": "1"}}')
        page.click("#try button")
        expect(page.locator("#score")).to_contain_text("the score, 30.250")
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


def test_the_page_and_its_links_follow_the_token(service, page):
    with site(service, "s3crét") as home:
        page.goto(home)
        page.fill("#token", "guess")
        page.click("#login button")
        expect(page.locator("#login #login-error")).to_have_text("That token is wrong.")
        expect(page.locator("#live")).to_be_hidden()
        expect(page.get_by_role("link")).to_have_count(0)
        assert page.request.get(f"{home}/metrics").status == 401
        page.fill("#token", "s3crét")
        page.click("#login button")
        expect(page.locator("#step")).to_have_text("2,000")
        expect(page.locator("#login")).to_be_hidden()
        assert page.url == f"{home}/"
        for link, text in ("Metrics", "examples_total 7.0"), ("Model as JSON", '"name":"fraud"'):
            page.get_by_role("link", name=link).click()
            expect(page.locator("pre")).to_contain_text(text)
            assert "s3cr" not in page.url
            page.go_back()


def test_long_names_are_whole_on_a_phone(service, page):
    names = [f"order.customer.billing_address.{'x' * 200}.{end}" for end in ("city", "country")]
    service.name, service.strongest = "n" * 200, [[name, 1e200] for name in names]
    figures = {"presence": 1, "shift": 0, "contribution": 1, "broken": None}
    service.fields = [{"field": name} | figures for name in names]
    page.set_viewport_size({"width": 340, "height": 700})
    with site(service) as home:
        page.goto(home)
        page.click("#try button")
        expect(page.locator("bdi")).to_have_text(names * 3)
        assert page.evaluate(OVERFLOWING) == []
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
    assert 0 < left < room / 4 < room * 0.9 < right < room
    assert (dot[0] - left) / (right - left) == pytest.approx(report.flags.recall, abs=1e-3)
    first, last = curve[0].precision, curve[-1].precision
    drawn = [first + (last - first) * (y - top) / (bottom - top) for _, y in [*line[::2], dot]]
    assert drawn == pytest.approx([p.precision for p in [*curve, report.flags]], abs=1e-3)
    assert {"precision", "recall"} <= {*page.locator("svg text").all_text_contents()}
    assert page.evaluate(CLIPPED) == []
    assert page.inner_text("#auc") == f"{report.ranking['recent'].auc:.3f}"
    assert page.inner_text("#flag-precision") == f"{report.flags.precision:.1%}"
    flags = report.flags.true_positives + report.flags.false_positives
    assert page.inner_text("#flag-precision-span") == f"of all {flags:,} flags counted"
    assert page.evaluate("document.documentElement.scrollWidth") == width


def flagging(caught, wrong, missed):
    return Flagging(
        threshold=0.5, flagged=caught + wrong, true_positives=caught, false_positives=wrong,
        true_negatives=0, false_negatives=missed,
        precision=caught / (caught + wrong) if caught else None,
        recall=caught / (caught + missed) if caught else None,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("counted", "why"), [(0, "No example has been counted"), (900, "before anything was learned")]
)
def test_figures_with_nothing_to_measure_say_so(service, page, counted, why):
    service.totals = Totals(examples=counted, hinge_loss=counted, zero_one_loss=counted)
    service.flags, service.recent_loss = flagging(0, 0, 0), 1.0
    with site(service) as home:
        page.goto(home)
        figures = "#hinge, #zero-one, #majority, #wrong, #auc, #flag-precision, #flag-recall"
        expect(page.locator(figures)).to_have_text(["n/a"] * 7)
        expect(page.locator("#losses-span")).to_contain_text(why)
        expect(page.locator("#chart")).to_have_text("Nothing is measured yet")
        expect(page.locator("#precision-recall")).to_contain_text("both classes")
        expect(page.locator("#status.notice")).to_have_text("Nothing is measured yet")


def test_flag_figures_are_recent_and_say_how_late_they_are(service, page):
    waits(service, on_timeout="0")
    service.flags = flagging(100, 900, 400)
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#flag-precision")).to_have_text("10.0%")
        expect(page.locator("#ranking-span")).to_contain_text("predictions of 7 days ago")
        service.flags = flagging(300, 950, 600)
        expect(page.locator("#flag-precision, #flag-recall")).to_have_text(["80.0%", "50.0%"])
        spans = page.locator("#flag-precision-span, #flag-recall-span").all_inner_texts()
    assert spans == [
        "of the last 250 flags counted; 24.0% over all",
        "of the last 400 positives counted; 33.3% over all",
    ]


def test_the_amount_caught_is_shown_once_there_is_one(service, page):
    service.flags = flagging(100, 900, 400)
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#flag-recall")).to_have_text("20.0%")
        expect(page.locator("#of-amounts")).to_be_hidden()
        service.flags = msgspec.structs.replace(
            service.flags, caught_amount=3000.3, missed_amount=1000.1, amount_recall=0.75
        )
        expect(page.locator("#amount-recall")).to_be_visible()
        figures = page.locator("#amount-recall, #amount-recall-span")
        expect(figures).to_have_text(["75.0%", "of all 4,000 counted"])


def test_the_ranking_leads_once_positives_are_rare(service, page):
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#zero-one")).to_have_text("8.0%")
        expect(page.locator("#flag-precision")).to_be_hidden()
        assert page.evaluate(CARDS) == ["losses", "ranking"]
        service.ranking = dict.fromkeys(("all", "recent"), Ranking(20, 1980, 0.9, 0.4, 0.1))
        expect(page.locator("#chance")).to_have_text("0.010")
        assert page.evaluate(CARDS) == ["ranking", "losses"]


def test_each_loss_is_explained_and_a_drift_is_marked(service, page):
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#chart polyline")).to_have_count(3)
        expect(page.locator("#chart .drift")).to_have_count(0)
        service.totals = replace(service.totals, drift_events=1)
        expect(page.locator("#chart .drift")).to_have_count(1)
        expect(page.locator("#drift-key")).to_be_visible()
    assert page.inner_text("#losses h2") == "Losses: lower is better"
    assert "last 1,000 examples, of 2,000" in page.inner_text("#losses-span")
    own, guess, hinge = page.locator("#losses .figures > div").all_inner_texts()
    assert all(part in own for part in ("8.0%", "10.0% over all", "was wrong"))
    assert all(part in guess for part in ("error", "44.0%", "should stay below"))
    assert all(part in hinge for part in ("0.300", "close calls"))


@pytest.mark.parametrize(
    ("classes", "said", "key"),
    [
        (["ham", "spam"], "spam", ["towards class spam", "towards class ham"]),
        (["ham", "spam", "eggs"], "ham", ["for class ham", "against it"]),
    ],
)
def test_an_answer_names_the_class_of_its_probability(service, page, classes, said, key):
    service.classes, service.strongest = classes, [["bias", -1.0]]
    service.answer = {"prediction": "ham", "probability": 0.018, "flagged": False, "review": False}
    with site(service) as home:
        page.goto(home)
        page.click("#try button")
        expect(page.locator("#verdict")).to_have_text(
            f"Predicts class ham. The probability of class {said} is 1.8%. Not flagged."
        )
        expect(page.locator("#contributions-key span")).to_have_text(key)
        rows = page.locator("#contributions li > :first-child")
        expect(rows).to_have_text(["bias", "the model's own bias"])


def test_the_box_fits_its_example_and_drops_the_answer_to_another(service, page):
    service.features_field = "payload.after.features"
    service.strongest = [[f"field{n}", 1.0] for n in range(9)]
    with site(service) as home:
        page.goto(home)
        page.click("#try button")
        expect(page.locator("#explanation")).to_be_visible()
        assert page.evaluate(OVERFLOWING) == []
        page.fill("#example", json.dumps({"features": list(range(15))}, indent=1))
        assert page.evaluate(OVERFLOWING) == []
        expect(page.locator("#verdict")).to_be_empty()
        expect(page.locator("#explanation")).to_be_hidden()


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
        expect(page.locator("#findings")).to_contain_text(f"Field '{name}' has gone missing")
        expect(page.locator("#status.warning")).to_contain_text("A field is broken")
    assert page.locator("#fields .broken td").all_inner_texts()[:2] == ["0.0%", "1.00"]
    expect(page.locator("#fields .broken small")).to_have_text("missing")
    assert page.locator("img, b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("path", [".", "order.details", "after", "payload.after"])
def test_the_suggested_example_fits_the_features_field(service, page, path):
    service.features_field, service.options = path, {"entity": ["card"], "time_field": "at"}
    service.strongest = [["card.idle", 3.0], ["at.hour=9", 2.0], ["amount", 1.0]]
    with site(service) as home:
        page.goto(home)
        expect(page.locator("#strongest li")).to_have_count(3)
        expect(page.locator("#findings")).to_be_hidden()
    model, sample = new_model(), page.input_value("#example").encode()
    events = decode(Decoder(Fields(features=path)), model, [sample])
    assert msgspec.msgpack.decode(events.data) == {"card": "1", "amount": 1}
