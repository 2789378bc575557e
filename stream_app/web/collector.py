"""Experiments and the pipeline, read from Redis at each scrape."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.registry import Collector

from stream_app.core.events import INDEX_BITS
from stream_app.core.experiment import Experiment
from stream_app.core.partitions import Pipeline
from stream_app.core.tally import NOW, Tally
from stream_app.errors import ServerError
from stream_app.stats.jit import enable_compilation
from stream_app.store import layout
from stream_app.store.state import State
from stream_app.web import catalogue
from stream_app.web.catalogue import Spec
from stream_app.web.exposition import Written, labels, line
from stream_app.web.series import Series, series_of

_log = logging.getLogger(__name__)

_Lines = dict[Spec, str]


class _Cached(NamedTuple):
    inputs: tuple[object, ...]
    lines: _Lines


class ExperimentCollector(Collector):
    """Give it a `State` that nothing else uses. Scrapes that overlap take turns."""

    def __init__(self, state: State) -> None:
        enable_compilation()
        self._state = state
        self._lock = threading.Lock()
        self._cache: dict[str, _Cached] = {}

    def describe(self) -> Iterable[Metric]:
        """Nothing, so that registering does not read Redis."""
        return ()

    def collect(self) -> Iterable[Metric]:
        with self._lock:
            try:
                parts = self._read()
            except ServerError as error:
                _log.warning("metrics omit the experiments: %s", error)
                parts = [_lines(iter([(catalogue.REDIS_UP, "", 0)]))]
        families: defaultdict[Spec, list[str]] = defaultdict(list)
        for part in parts:
            for spec, text in part.items():
                families[spec].append(text)
        return [Written(*family) for family in families.items()]

    def _read(self) -> list[_Lines]:
        state = self._state
        state.refresh()
        experiments, pipeline = state.listed(), state.pipeline(time.time())
        self._cache = {
            experiment.name: self._current(experiment, tally, pipeline)
            for experiment, tally in zip(experiments, state.tallies(experiments), strict=True)
        }
        return [_lines(self._pipeline(experiments)), *(each.lines for each in self._cache.values())]

    def _current(self, experiment: Experiment, tally: Tally, pipeline: Pipeline) -> _Cached:
        state = self._state
        unmatched = max(0, state.unmatched(experiment) - experiment.unmatched_before)
        # The pipeline moves with every batch, but bears on an experiment in only these two ways.
        skewed = tally[NOW] > pipeline.horizon(experiment.definition.holds.partition_skew)
        revision = state.revisions[experiment.name]
        inputs = (revision, bytes(tally), unmatched, pipeline.rebuilding, skewed)
        cached = self._cache.get(experiment.name)
        if cached and cached.inputs == inputs:
            return cached
        judge = state.judge(experiment, tally)
        return _Cached(inputs, _lines(series_of(judge, pipeline, unmatched)))

    def _pipeline(self, experiments: list[Experiment]) -> Series:
        yield catalogue.REDIS_UP, "", 1
        states = Counter[str](each.state for each in experiments)
        for name in ("running", "paused", "decided"):
            yield catalogue.EXPERIMENTS, labels(state=name), states[name]
        # A recreated topic has several incarnations of one partition.
        lag = Counter[str]()
        for each in self._state.head.partitions.values():
            unread = max(0, each.end - each.position) >> INDEX_BITS
            lag[labels(topic=each.topic, partition=str(each.number))] += unread
        for partition, unread in lag.items():
            yield catalogue.LAG, partition, unread
        unsent = Counter(key.partition(":")[0] for key in self._state.store.get_all(layout.OUTBOX))
        for channel in layout.CHANNELS:
            yield catalogue.UNSENT, labels(channel=channel), unsent[channel]


def _lines(series: Series) -> _Lines:
    lines: _Lines = {}
    for spec, own, value in series:
        lines[spec] = lines.get(spec, "") + line(spec, own, value)
    return lines
