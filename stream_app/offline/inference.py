"""The definitions that a replay runs: taken from the data, or adapted to what files can show."""

import re
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from stream_app.core.definition import MAX_VARIANTS, Definition
from stream_app.core.events import Label
from stream_app.core.times import DAY, Duration
from stream_app.errors import InputError
from stream_app.ingest.meaning import DEFAULT_METRIC

_CONTROL = re.compile(r"(?i)(?<![a-z])(control|ctrl|baseline|original|holdout)(?![a-z])")


def infer_definitions(
    labels: Iterable[Label], metric: str | None, notes: list[str]
) -> list[Definition]:
    """A default definition for each experiment seen. The order of the data does not matter."""
    variants: dict[str, set[str]] = defaultdict(set)
    metrics: dict[str | None, set[str]] = defaultdict(set)
    for label in labels:
        if label.type == "exposure":
            variants[label.experiment or ""].add(label.name)
        else:
            metrics[label.experiment].add(label.name)
    definitions, unfit = [], []
    for name, seen in sorted(variants.items()):
        if 2 <= len(seen) <= MAX_VARIANTS:
            names = sorted(seen, key=_control_first)
            chosen = _metric(name, metrics[None] | metrics[name], metric)
            definitions.append(Definition(name, names, metric=chosen))
            notes.append(f"{name}: default settings, with {names[0]} as the control")
        else:
            found = f"only the variant {min(seen)}" if len(seen) == 1 else f"{len(seen):,} variants"
            unfit.append(f"{name} has {found}, but needs 2 to {MAX_VARIANTS}")
    if not definitions:
        raise InputError("; ".join(unfit[:3]) or "the files hold no exposures")
    notes += unfit
    return definitions


def adapted(definition: Definition, timed: bool) -> Definition:
    """Without the checks that need what a file lacks: times, or a bandit's past weights."""
    holds = replace(definition.holds, partition_skew=None)
    if definition.thompson:
        holds = replace(holds, sample_ratio=False)
    if timed:
        return replace(definition, holds=holds)
    return replace(
        definition,
        stop=replace(definition.stop, min_duration=Duration(0), max_duration=None),
        holds=replace(holds, correction=False),
        window=max(definition.window, Duration(DAY)),
        start=None,
        end=None,
    )


def _metric(experiment: str, seen: set[str], wanted: str | None) -> str:
    if not seen or (wanted or DEFAULT_METRIC) in seen:
        return wanted or DEFAULT_METRIC
    if wanted is None and len(seen) == 1:
        return min(seen)
    shown = ", ".join(sorted(seen)[:20])
    raise InputError(f"{experiment}: choose its metric with --metric, from: {shown}")


def _control_first(name: str) -> tuple[bool, list[str], str]:
    natural = [
        part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.lower())
    ]
    return not _CONTROL.search(name), natural, name
