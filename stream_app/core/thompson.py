"""Thompson allocation: each variant's weight is its exact probability of being best."""

from typing import NamedTuple

import numpy as np

from stream_app.core.cohorts import Cohorts
from stream_app.core.corrected import corrected_counts
from stream_app.core.experiment import Experiment, Floats
from stream_app.stats.posterior import compare


class Split(NamedTuple):
    """Weights by slot. A segment without its own uses `weights`."""

    weights: Floats
    by_segment: dict[int, Floats]
    ranking: list[int]  # slots, best first


def thompson_split(experiment: Experiment, cohorts: Cohorts, now: int) -> Split:
    definition = experiment.definition
    alpha, beta = experiment.posterior(*corrected_counts(experiment, cohorts, now))
    result = compare(alpha, beta, minimize=definition.minimize)
    weights = np.zeros(len(experiment.slots))
    weights[experiment.active] = with_floor(result.p_best, definition.bandit.floor)
    order = np.argsort(result.expected_loss, kind="stable")[: definition.bandit.top]
    return Split(weights, {}, experiment.active[order].tolist())


def with_floor(p_best: Floats, floor: float) -> Floats:
    """Every variant gets the floor and the rest is shared out, so no rescaling can break it."""
    return floor + max(0.0, 1 - floor * len(p_best)) * p_best / float(p_best.sum())
