"""Judges the readings: what is wrong, in words for whoever is on call. See docs/http.md."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from stream_svm.limits import NO_TIME
from stream_svm.options import LabelWait
from stream_svm.web.readings import Reading, Readings

SILENT_SECONDS = 10.0
"""The shortest silence of the input or the labels that counts. A slow stream is given longer."""
STALLED_SECONDS = 30.0
_USUAL_GAPS, _LABELS_DUE = 10, 20
_FEW = 10
_BAD_SHARE = 0.01
_LONG_LAG = 10_000
_ENOUGH_EXAMPLES, _CHANCE_AUC = 500, 0.55


class Finding(Struct, frozen=True):
    level: Literal["failure", "warning", "notice"]
    title: str
    text: str


def status(readings: Readings) -> dict[str, object]:
    """The body of `/status`. It takes no lock of the model's, so a stuck daemon can say so."""
    wait = readings.service.config.label_wait
    with readings.lock:
        now, counts = readings.clock(), readings.last.counts
        return {
            "now": now,
            "started": readings.first.time,
            "findings": list(findings(readings)),
            "points": list(readings.points),
            "waiting": counts["pending_labels"],
            "lag": counts["consumer_lag"],
            "recent_flags": readings.recent_flags(),
            "wait": wait and {"length": _span(wait.wait_ms / 1000), "assumes": wait.on_timeout},
        }


def findings(readings: Readings) -> Iterator[Finding]:
    """Causes come before their effects."""
    service, last = readings.service, readings.last
    if not service.alive() or readings.clock() > last.time + STALLED_SECONDS:
        yield Finding("failure", "Stuck", "The daemon answers, but does no work. Restart it.")
    elif problem := service.not_ready():
        yield Finding("failure", "Not ready", problem)
    elif service.role == "standby":
        text = "This process follows the stored model. Only the active one sees the input."
        yield Finding("notice", "Standby", text)
    elif service.config.publish_from != NO_TIME and not last.counts["predictions"]:
        text = "No example from `--publish-from` on has come since this process started."
        yield Finding("warning", "Not publishing yet", text)
    else:
        yield from _dead_letters(readings)
        yield from list(_lag(readings)) or _input(readings)
        yield from _labels(readings)
        yield from _join(readings)
    yield from _quality(last, service.config.label_wait)


def _dead_letters(readings: Readings) -> Iterator[Finding]:
    last, scored = readings.last, readings.last_rise("predictions")
    lately, unscored = last.counts - readings.busy[0].counts, last.counts - scored.counts
    where = (
        f"The `detail` header of each, in `{readings.service.config.names.dead_letters}`, "
        "says what is wrong."
    )
    if unscored["dead_letters"] >= (_FEW if last.counts["predictions"] else 1):
        text = (
            f"Nothing has been scored for {_since(scored, last)}. Dead-lettered in that time: "
            f"{_reasons(unscored)}. {where}"
        )
        yield Finding("failure", "Every message is dead-lettered", text)
    elif lately["dead_letters"] > _BAD_SHARE * lately["messages"]:
        text = f"Of the last {lately['messages']:,} messages: {_reasons(lately)}. {where}"
        share = lately["dead_letters"] / lately["messages"]
        yield Finding("warning", f"{share:.0%} of messages are dead-lettered", text)


def _reasons(counts: Counter[str]) -> str:
    split = ((key.partition(":"), count) for key, count in counts.most_common())
    return ", ".join(
        f"{count:,} as `{reason}`"
        for (name, _, reason), count in split
        if name == "dead_letters" and reason
    )


def _input(readings: Readings) -> Iterator[Finding]:
    last, busy = readings.last, list(readings.busy)
    silence = last.time - busy[-1].time
    topics = " or ".join(f"`{topic}`" for topic in readings.service.config.inputs)
    if not last.counts["messages"]:
        text = f"No message has come on {topics} in the {_span(silence)} since this process began."
        yield Finding("warning", "No input yet", text)
        return
    usual_gap = (busy[-1].time - busy[1].time) / max(len(busy) - 2, 1)
    if silence >= max(SILENT_SECONDS, _USUAL_GAPS * usual_gap):
        text = f"No message has come on {topics} for {_span(silence)}. Check what sends them."
        yield Finding("warning", "Input has stopped", text)


def _lag(readings: Readings) -> Iterator[Finding]:
    last, busy = readings.last, list(readings.busy)[-_FEW:]
    lag, handled = last.counts["consumer_lag"], (last.counts - busy[0].counts)["messages"]
    # After a long rest, the silence is older than the records that have just ended it.
    waited = last.time - max(busy[-1].time, readings.caught_up_at)
    if lag and waited >= STALLED_SECONDS:
        text = f"{lag:,} records are waiting, and none has been handled for {_span(waited)}."
        yield Finding("failure", "Stalled", text)
    elif lag > _LONG_LAG:
        seconds = lag * (last.time - busy[0].time) / max(handled, 1)
        if seconds > STALLED_SECONDS:
            work = f": {_span(seconds)} of work at this rate" if handled else ""
            yield Finding("warning", "Behind the input", f"{lag:,} records are waiting{work}.")


def _labels(readings: Readings) -> Iterator[Finding]:
    last, labelled = readings.last, readings.last_rise("labels")
    since, wait = last.counts - labelled.counts, readings.service.config.label_wait
    if not since["predictions"]:
        return
    facts = f"for {_since(labelled, last)}, in which {since['predictions']:,} examples were scored."
    effect = "The model learns nothing, and its figures are old."
    share = last.counts["labels"] / max(labelled.counts["predictions"], 1)
    if wait and wait.on_timeout is not None:
        effect = f"Each is taken to be of class {wait.on_timeout}, so the figures may mislead."
        if last.report and not share:  # Since a restart, no rare label may have been due.
            share = last.report.totals.mean("majority_errors")
    text = f"No label has come {facts} {effect} Check what sends the labels."
    if share:
        due = since["predictions"] * share
        # Measured to the last prediction, since labels are not missed while the whole input rests.
        silence = readings.last_rise("predictions").time - labelled.time
        if silence >= SILENT_SECONDS and due >= _LABELS_DUE:
            yield Finding("warning", "Labels have stopped", text)
    elif wait and not last.counts["expired_examples:timeout"]:
        text = f"No label has found its example {facts} They may be late, or have other ids."
        yield Finding("warning", "No labels yet", text)
    else:
        yield Finding("warning", "No labels", text)


def _join(readings: Readings) -> Iterator[Finding]:
    lately = readings.last.counts - readings.busy[0].counts
    if (unmatched := lately["late_labels:unmatched"]) >= max(_FEW, lately["late_labels"] / 2):
        text = (
            f"{unmatched:,} of the last {lately['late_labels']:,} labels found no example. "
            "Their ids differ, they come later than `--label-wait`, or their examples came before "
            "the model's start."
        )
        yield Finding("warning", "Labels find no example", text)
    if dropped := lately["expired_examples:overflow"]:
        text = f"{dropped:,} were lately pushed out before their wait ended. Raise `--max-pending`."
        yield Finding("warning", "Waiting examples are dropped", text)
    if (wrong := lately["wrong_times"]) > _BAD_SHARE * lately["messages"]:
        text = f"{wrong:,} recent records had a time that was not believed. The log says where."
        yield Finding("warning", "Times are wrong", text)


def _quality(last: Reading, wait: LabelWait | None) -> Iterator[Finding]:
    """Where positives are rare, a useful model errs like the guess but still ranks them."""
    report = last.report
    if not (report and last.is_measured and report.totals.examples >= _ENOUGH_EXAMPLES):
        return
    loss, guess = report.recent_zero_one_loss, report.recent_majority_error
    auc = report.ranking["recent"].auc
    if loss >= guess > 0 and (auc is None or auc <= _CHANCE_AUC):
        text = (
            f"The model was wrong on {loss:.1%} of the examples last counted. Always guessing the "
            f"commonest class would have been wrong on {guess:.1%}. A new model starts out so; "
            "otherwise look for a broken field or bad labels."
        )
        if wait and wait.on_timeout is not None:
            text += f" These are its predictions of {_span(wait.wait_ms / 1000)} ago."
        yield Finding("warning", "No better than guessing", text)


def _since(then: Reading, now: Reading) -> str:
    return _span(now.time - then.time)


def _span(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
