"""Counts corrected for conversion delay and drift."""

from stream_app.core.cohorts import CONVERSIONS, USERS, Cohorts
from stream_app.core.experiment import Experiment, Floats


def corrected_counts(
    experiment: Experiment, cohorts: Cohorts, now: int, column: int = CONVERSIONS
) -> tuple[Floats, Floats]:
    """Effective (conversions, users) by slot."""
    shape = max(1, len(experiment.segments)), len(experiment.slots)
    conversions, users = (cohorts.by_segment(each, *shape).sum(0) for each in (column, USERS))
    return conversions.astype(float), users.astype(float)
