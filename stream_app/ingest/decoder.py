"""Records to events, a whole batch at a time. No input makes it raise."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Raw, ValidationError, json
from numpy.typing import NDArray

from stream_app.core.events import (
    EVENT,
    INDEX_BITS,
    MAX_EVENTS_PER_RECORD,
    Labels,
    Records,
    Rejection,
    UserHasher,
)
from stream_app.ingest.columns import NULL, Shape
from stream_app.ingest.formats import Format, Keys, paths
from stream_app.ingest.meaning import EXPLANATIONS, Fault, Meanings
from stream_app.ingest.records import MAX_RECORD_BYTES, UNREADABLE, piece, pieces, split
from stream_app.ingest.timestamps import IMPOSSIBLE, MISSING, YEAR_2100, parse_time, parse_times
from stream_app.ingest.values import MAX_ID_LENGTH, user_ids

__all__ = ["REASONS", "Decoded", "Decoder", "piece", "pieces"]

REASONS = tuple(dict.fromkeys(reason for reason, _ in EXPLANATIONS.values()))

Integers = NDArray[np.int64]
Headers = Callable[[int], Sequence[tuple[str, bytes]]]

_encode = json.Encoder().encode


class Decoded(NamedTuple):
    events: Records
    rejected: list[Rejection]
    ignored: int


class Parsed(NamedTuple):
    """One row per message, with user ids still in the clear."""

    record: Integers  # an index into the values given
    index_in_record: Integers
    label: Integers  # a code from `Labels`, or a `Fault`
    user: list[str]
    time: Integers  # or MISSING


class Parser:
    """Finds the parts of each message. Work per message is left to C and compiled code."""

    def __init__(self, format: Format, meanings: Meanings) -> None:
        self._batch = format.batch
        self._meanings = meanings
        self._users = paths(format.user_id)
        self._times = paths(format.timestamp)
        wrapper = [(format.batch,)] if format.batch else []
        self._shape = Shape([*wrapper, *meanings.paths, *self._users, *self._times])
        self._decode = json.Decoder(self._shape.type).decode
        self._blank = self._shape.type()

    def parse(self, values: Sequence[bytes | None]) -> Parsed:
        messages, sizes, faults = self._messages(values)
        count = len(messages)
        record = np.repeat(np.arange(len(values)), sizes)
        index = np.arange(count) - (np.cumsum(sizes) - sizes)[record]
        columns = self._shape.columns(messages)
        absent = [NULL] * count
        keys = zip(*(columns.get(path, absent) for path in self._meanings.paths), strict=True)
        label = np.fromiter(map(self._meanings.__getitem__, map(_encode, keys)), np.int64, count)
        if faults:
            label[list(faults)] = list(faults.values())
        users = _users(_present(columns, self._users, absent), label)
        time = _times(_present(columns, self._times, absent))
        label[(time == IMPOSSIBLE) & (label >= 0)] = Fault.TIME
        return Parsed(record, index, label, users, time)

    def _messages(
        self, values: Sequence[bytes | None]
    ) -> tuple[list[Any], Integers, dict[int, Fault]]:
        """All messages, how many each record holds, and the faults of the unreadable ones."""
        readable = values
        if max(map(len, filter(None, values)), default=0) > MAX_RECORD_BYTES:
            readable = [each if len(each or b"") <= MAX_RECORD_BYTES else None for each in values]
        singles, failed = self._decode_each(readable)
        others = list(failed)
        if self._batch:
            # The wrapper's key comes first in the shape.
            wrappers = (row for row, one in enumerate(singles) if one.f0 is not NULL)
            others = sorted([*others, *wrappers])
        sizes = np.ones(len(values), np.int64)
        if not others:
            return singles, sizes, {}
        messages: list[Any] = []
        faults: dict[int, Fault] = {}
        done = 0
        for row in others:
            messages += singles[done:row]
            inner, inner_faults = self._record(values[row])
            faults |= {len(messages) + index: fault for index, fault in inner_faults.items()}
            messages += inner
            sizes[row], done = len(inner), row + 1
        return messages + singles[done:], sizes, faults

    def _record(self, value: bytes | None) -> tuple[list[Any], dict[int, Fault]]:
        if not value:
            return [self._blank], {0: Fault.TOMBSTONE}
        if len(value) > MAX_RECORD_BYTES:
            return [self._blank], {0: Fault.RECORD_SIZE}
        parts = split(value, self._batch)
        if len(parts) > MAX_EVENTS_PER_RECORD:
            return [self._blank], {0: Fault.RECORD_EVENTS}
        return self._decode_each(parts)

    def _decode_each(self, values: Sequence[Any]) -> tuple[list[Any], dict[int, Fault]]:
        messages: list[Any] = []
        faults: dict[int, Fault] = {}
        remaining = map(self._decode, values)
        while len(messages) < len(values):
            try:
                # What was decoded before a failure is kept, and the map resumes after it.
                messages.extend(remaining)
            except (*UNREADABLE, TypeError) as error:
                faults[len(messages)] = _FAULTS.get(type(error), Fault.JSON)
                messages.append(self._blank)
        return messages, faults


_FAULTS: dict[type[BaseException], Fault] = {
    RecursionError: Fault.DEPTH,
    UnicodeDecodeError: Fault.ENCODING,
    ValidationError: Fault.NOT_AN_OBJECT,
}


class Decoder:
    """Decodes the Kafka records of one format."""

    def __init__(
        self, format: Format, labels: Labels, hasher: UserHasher, attributes: frozenset[str]
    ) -> None:
        self._format = format
        self._hasher = hasher
        self._parser = Parser(format, Meanings(format, labels, attributes))

    def decode(
        self, values: list[bytes | None], offsets: Integers, timestamps: Integers, headers: Headers
    ) -> Decoded:
        """`timestamps` are the records', in milliseconds; `headers` takes an index of `values`."""
        parsed = self._parser.parse(values)
        self._fill_times(parsed, timestamps, headers)
        positions = (offsets[parsed.record] << INDEX_BITS) + parsed.index_in_record
        return to_events(parsed, positions, self._hasher)

    def pieces(self, value: bytes | None) -> list[bytes | None]:
        """A record's messages, by the index in their positions."""
        return pieces(value, self._format.batch)

    def _fill_times(self, parsed: Parsed, timestamps: Integers, headers: Headers) -> None:
        rows = np.flatnonzero((parsed.time == MISSING) & (parsed.label >= 0))
        if not len(rows):
            return
        records = parsed.record[rows]
        stamps = timestamps[records]
        times = np.where((stamps >= 0) & (stamps < YEAR_2100 // 1000), stamps * 1000, MISSING)
        if name := self._format.time_header:
            for at, record in enumerate(records.tolist()):
                if written := dict(headers(record) or ()).get(name):
                    times[at] = parse_time(written.decode(errors="replace"))
        parsed.time[rows] = times
        parsed.label[rows[times == MISSING]] = Fault.NO_TIME
        parsed.label[rows[times == IMPOSSIBLE]] = Fault.TIME


def to_events(parsed: Parsed, positions: Integers, hasher: UserHasher) -> Decoded:
    events = np.zeros(len(positions), EVENT)
    hashes = hasher(parsed.user)
    events["user"], events["check"] = hashes["user"], hashes["check"]
    events["time"], events["position"], events["label"] = parsed.time, positions, parsed.label
    good = parsed.label >= 0
    if good.all():
        return Decoded(events, [], 0)
    bad = np.flatnonzero(parsed.label < Fault.IGNORED)
    rejected = [
        Rejection(position, *EXPLANATIONS[fault])
        for position, fault in zip(positions[bad].tolist(), parsed.label[bad].tolist(), strict=True)
    ]
    events = events.compress(good)
    return Decoded(events, rejected, len(positions) - len(events) - len(rejected))


def _present(
    columns: dict[Keys, list[Raw]], wanted: list[Keys], absent: list[Raw]
) -> list[list[Raw]]:
    return [columns[path] for path in wanted if path in columns] or [absent]


def _users(columns: list[list[Raw]], label: Integers) -> list[str]:
    """Each row's first id. Rows with no usable one get their fault in `label`."""
    users: list[Any] = user_ids(columns[0])
    for column in columns[1:]:
        if not all(users):
            others = user_ids(column)
            users = [other if one == "" else one for one, other in zip(users, others, strict=True)]
    if not all(users) or max(map(len, users), default=0) > MAX_ID_LENGTH:
        for row in [row for row, one in enumerate(users) if not one or len(one) > MAX_ID_LENGTH]:
            if label[row] >= 0:
                faults = {"": Fault.NO_USER, None: Fault.USER}
                label[row] = faults.get(users[row], Fault.USER_LENGTH)
            users[row] = ""
    return users


def _times(columns: list[list[Raw]]) -> Integers:
    times = parse_times(columns[0])
    for column in columns[1:]:
        if (missing := times == MISSING).any():
            times = np.where(missing, parse_times(column), times)
    return times
