"""The only counting logic: (users' rows, events) to (new rows, count changes).

What a user adds to the counts is a function of their earliest exposure and their set of
conversions. Each event updates those and emits the difference, so neither the order of events
nor their repetition can change the totals.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_app.core.cohorts import (
    CONVERSIONS,
    MULTI_VARIANT,
    STEP,
    USERS,
    Ints,
    cell_of,
    lag_bucket,
)
from stream_app.core.events import Records
from stream_app.core.retention import thin
from stream_app.core.routing import (
    COUNTED,
    DUPLICATE,
    NOT_ENROLLED,
    OUTSIDE_WINDOW,
    UNKNOWN_EXPERIMENT,
    UNKNOWN_VARIANT,
    UNMATCHED,
    Router,
)
from stream_app.core.rows import (
    CONVERSION,
    ENROLMENT,
    PARKED,
    ROW,
    SEGMENT_BITS,
    Indexes,
    counts_for,
    credited_row,
    index_rows,
    lag_in_window,
    slot_of,
    terms_index,
)
from stream_app.core.tally import REASONS
from stream_app.core.times import MICRO
from stream_app.stats.jit import jit

Flags = NDArray[np.bool_]

_SEGMENT_MASK = (1 << SEGMENT_BITS) - 1
_THIN_EVERY = 32


class Folded(NamedTuple):
    rows: Records  # the given rows and the new ones; some may be GONE
    changed: Flags  # by event: its user's rows differ
    outcomes: NDArray[np.int8]  # by event
    steps: Records
    not_counted: Ints  # book × REASONS
    unmatched: Ints  # change in unmatched conversions, by `Router.keys`


def fold(
    stored: Records, events: Records, routes: Records, closed: Flags, router: Router, now: float
) -> Folded:
    """`stored` holds every row of the events' users. Exposures marked `closed` do not count."""
    capacity = 2 * len(events) + 16
    while True:
        rows = np.empty(len(stored) + len(events), ROW)
        rows.view(np.uint8)[: stored.nbytes] = stored.view(np.uint8)
        result = Folded(
            rows,
            np.zeros(len(events), np.bool_),
            np.empty(len(events), np.int8),
            np.empty(capacity, STEP),
            np.zeros((len(router.book), len(REASONS)), np.int64),
            np.zeros(len(router.keys), np.int64),
        )
        rules = (router.book, router.keys, router.shortest_window)
        used, stepped = _fold(len(stored), events, routes, closed, *rules, int(now), result)
        if stepped <= capacity:
            return result._replace(rows=rows[:used], steps=result.steps[:stepped])
        capacity = stepped


@jit
def _fold(
    used: int,
    events: Records,
    routes: Records,
    closed: Flags,
    book: Records,
    keys: Ints,
    shortest_window: int,
    now: int,
    result: Folded,
) -> tuple[int, int]:
    rows, changed, outcomes, steps, not_counted, unmatched = result
    heads, links = index_rows(rows, used)
    scratch = np.zeros(len(rows), np.bool_)
    stepped = 0
    for i in range(len(events)):
        event = events[i]
        route, time = routes[event["label"]], event["time"]
        outcome, index = route["outcome"], route["experiment"]
        slot = slot_of(rows, heads, event["user"], event["check"])
        head, first_step = heads[slot], stepped
        kind, key, detail, flag = 0, 0, now, 0  # the row to add, if any

        if outcome == COUNTED and route["conversion"]:
            key = route["key"]
            outcome, stepped = _convert(
                rows, links, head, book, key, time, steps, stepped, not_counted
            )
            others, repeated = _conversions_like(rows, links, head, key, time)
            if repeated:
                outcome = DUPLICATE
            else:
                kind = CONVERSION
                flag = outcome == UNMATCHED and _count_unmatched(keys, unmatched, key, 1)
                if others % _THIN_EVERY == _THIN_EVERY - 1:
                    thin(rows, links, head, book, key, shortest_window, scratch)
        elif outcome == COUNTED:
            terms = book[index]
            key, detail = terms["id"], route["variant"] << SEGMENT_BITS | route["segment"]
            row = _find(rows, links, head, ENROLMENT, key)
            if closed[i] or not terms["start"] <= time < terms["end"]:
                outcome = NOT_ENROLLED
            elif row < 0:
                kind = ENROLMENT
                stepped = _count_user(
                    rows, links, head, book, index, time, detail, 1, steps, stepped
                )
                _match(rows, links, head, terms, keys, unmatched)
            else:
                outcome = DUPLICATE
                stepped = _expose_again(
                    rows, links, head, row, book, index, time, detail, steps, stepped
                )
        elif outcome in (UNKNOWN_EXPERIMENT, UNKNOWN_VARIANT) and not route["conversion"]:
            kind = PARKED if _find(rows, links, head, PARKED, 0) < 0 else 0

        if kind:
            new = rows[used]
            new["user"], new["check"], new["time"] = event["user"], event["check"], time
            new["kind"], new["key"], new["detail"], new["flag"] = kind, key, detail, flag
            links[used], heads[slot] = head, used
            used += 1
        for step in range(first_step, min(stepped, len(steps))):
            steps[step]["event"], steps[step]["time"] = i, time // MICRO
        if index >= 0 and outcome <= UNKNOWN_VARIANT:
            not_counted[index, outcome] += 1
        changed[i], outcomes[i] = kind != 0 or stepped > first_step, outcome
    return used, stepped


@jit
def _expose_again(
    rows: Records,
    links: Indexes,
    head: int,
    row: int,
    book: Records,
    index: int,
    time: int,
    detail: int,
    steps: Records,
    stepped: int,
) -> int:
    """An enrolled user's exposure: it may show a second variant, or be the earlier one."""
    known, rank = rows[row], book[index]["segment_rank"]
    since, old = known["time"], known["detail"]
    variant, old_variant = detail >> SEGMENT_BITS, old >> SEGMENT_BITS
    if variant != old_variant and not known["flag"]:
        known["flag"] = 1
        stepped = _emit(steps, stepped, book, index, since, old, MULTI_VARIANT, 0, 1)
    if (time, variant, rank[detail & _SEGMENT_MASK]) < (
        since,
        old_variant,
        rank[old & _SEGMENT_MASK],
    ):
        stepped = _count_user(rows, links, head, book, index, since, old, -1, steps, stepped)
        stepped = _count_user(rows, links, head, book, index, time, detail, 1, steps, stepped)
        known["time"], known["detail"] = time, detail
    return stepped


@jit
def _count_user(
    rows: Records,
    links: Indexes,
    head: int,
    book: Records,
    index: int,
    exposed: int,
    detail: int,
    delta: int,
    steps: Records,
    stepped: int,
) -> int:
    """Add or take back all that a user contributes, never leaving more conversions than users."""
    terms = book[index]
    if delta > 0:
        stepped = _emit(steps, stepped, book, index, exposed, detail, USERS, 0, delta)
    for metric in range(terms["metrics"] if head >= 0 else 0):
        row = credited_row(rows, links, head, terms, metric, exposed)
        if row >= 0:
            column, lag = CONVERSIONS + metric, lag_in_window(terms, exposed, rows[row]["time"])
            stepped = _emit(steps, stepped, book, index, exposed, detail, column, lag, delta)
    if delta < 0:
        stepped = _emit(steps, stepped, book, index, exposed, detail, USERS, 0, delta)
    return stepped


@jit
def _convert(
    rows: Records,
    links: Indexes,
    head: int,
    book: Records,
    key: int,
    time: int,
    steps: Records,
    stepped: int,
    not_counted: Ints,
) -> tuple[int, int]:
    """Credit every experiment on this metric that the user is in."""
    outcome, row = UNMATCHED, head
    while row >= 0:
        index = terms_index(book, rows[row]["key"]) if rows[row]["kind"] == ENROLMENT else -1
        exposed, detail = rows[row]["time"], rows[row]["detail"]
        row = links[row]
        for metric in range(book[index]["metrics"] if index >= 0 else 0):
            terms, column = book[index], CONVERSIONS + metric
            if not counts_for(terms, metric, key):
                continue
            lag = lag_in_window(terms, exposed, time)
            credited = credited_row(rows, links, head, terms, metric, exposed) if lag >= 0 else -1
            if lag >= 0 and credited < 0:
                outcome = COUNTED
                stepped = _emit(steps, stepped, book, index, exposed, detail, column, lag, 1)
                continue
            reason = OUTSIDE_WINDOW if lag < 0 else DUPLICATE
            not_counted[index, reason] += 1
            outcome = outcome if outcome == COUNTED else reason
            old = lag_in_window(terms, exposed, rows[credited]["time"]) if lag >= 0 else -1
            if lag < old and lag_bucket(lag) != lag_bucket(old):
                stepped = _emit(steps, stepped, book, index, exposed, detail, column, old, -1)
                stepped = _emit(steps, stepped, book, index, exposed, detail, column, lag, 1)
    return outcome, stepped


@jit
def _emit(
    steps: Records,
    stepped: int,
    book: Records,
    index: int,
    exposed: int,
    detail: int,
    column: int,
    lag: int,
    delta: int,
) -> int:
    """Past the end of `steps` this only counts, so that the caller can make room and retry."""
    if stepped < len(steps):
        step, period = steps[stepped], book[index]["period"]
        variant, segment = detail >> SEGMENT_BITS, detail & _SEGMENT_MASK
        step["cell"] = cell_of(exposed // MICRO, period, variant, segment, max(column, 0), lag)
        step["experiment"], step["variant"] = index, variant
        step["column"], step["delta"] = column, delta
        step["move"] = delta * (column + 1) if column <= CONVERSIONS else 0
    return stepped + 1


@jit
def _find(rows: Records, links: Indexes, row: int, kind: int, key: int) -> int:
    while row >= 0 and not (rows[row]["kind"] == kind and rows[row]["key"] == key):
        row = links[row]
    return row


@jit
def _conversions_like(
    rows: Records, links: Indexes, row: int, key: int, time: int
) -> tuple[int, bool]:
    """How many conversions the user has under this key, and whether one is in the same second."""
    count, repeated = 0, False
    while row >= 0:
        if rows[row]["kind"] == CONVERSION and rows[row]["key"] == key:
            count += 1
            repeated |= rows[row]["time"] // MICRO == time // MICRO
        row = links[row]
    return count, repeated


@jit
def _match(
    rows: Records, links: Indexes, row: int, terms: np.void, keys: Ints, unmatched: Ints
) -> None:
    """A new enrolment means that conversions which came ahead of it are unmatched no more."""
    while row >= 0:
        found = rows[row]
        for metric in range(terms["metrics"]):
            if (
                found["kind"] == CONVERSION
                and found["flag"]
                and counts_for(terms, metric, found["key"])
            ):
                found["flag"] = 0
                _count_unmatched(keys, unmatched, found["key"], -1)
        row = links[row]


@jit
def _count_unmatched(keys: Ints, unmatched: Ints, key: int, delta: int) -> bool:
    """Only metrics that some experiment uses are counted, which keeps the counters few."""
    index = np.searchsorted(keys, key)
    used = index < len(keys) and keys[index] == key
    if used:
        unmatched[index] += delta
    return bool(used)
