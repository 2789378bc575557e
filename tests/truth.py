"""Independent answers: counts by SQL, and decisions by a slow loop over SciPy's distributions.

Nothing here imports the product. Events are dicts whose timestamps are Unix seconds.
"""

import sqlite3

import numpy as np
from scipy import special, stats

DAY = 86400

_COUNTS = """
WITH ranked AS (
    SELECT user_id, variant, time, segment,
           row_number() OVER (PARTITION BY user_id ORDER BY time, place, segment) AS rank,
           min(place) OVER (PARTITION BY user_id) != max(place) OVER (PARTITION BY user_id) AS mixed
    FROM exposures JOIN variants USING (variant)
    WHERE experiment = :name
)
SELECT variant, segment, count(*), sum(mixed), sum(EXISTS (
    SELECT 1 FROM conversions c
    WHERE c.user_id = ranked.user_id AND c.metric = :metric
      AND (c.experiment IS NULL OR c.experiment = :name)
      AND CAST(c.time AS INTEGER) - CAST(ranked.time AS INTEGER) BETWEEN 0 AND :window
))
FROM ranked WHERE rank = 1 GROUP BY variant, segment
"""


class Truth:
    def __init__(self, events):
        self._db = sqlite3.connect(":memory:")
        self._db.executescript("""
            CREATE TABLE exposures (experiment, user_id, variant, time, segment);
            CREATE TABLE conversions (experiment, user_id, metric, time);
            CREATE TABLE variants (variant, place);
            CREATE INDEX by_user ON conversions (user_id);
        """)
        exposures, conversions = [], []
        for e in events:
            who = (e.get("experiment"), str(e["user_id"]))
            if e["type"] == "exposure":
                segment = e.get("attributes", {}).get("platform", "")
                exposures.append((*who, e["variant"], e["timestamp"], segment))
            else:
                conversions.append((*who, e.get("metric", "conversion"), e["timestamp"]))
        self._db.executemany("INSERT INTO exposures VALUES (?, ?, ?, ?, ?)", exposures)
        self._db.executemany("INSERT INTO conversions VALUES (?, ?, ?, ?)", conversions)

    def rows(self, name, variants, metric="conversion", window=7 * DAY):
        """(variant, platform, users, multi-variant users, conversions)."""
        self._db.execute("DELETE FROM variants")
        self._db.executemany(
            "INSERT INTO variants VALUES (?, ?)", zip(variants, range(100), strict=False)
        )
        return self._db.execute(
            _COUNTS, {"name": name, "metric": metric, "window": window}
        ).fetchall()

    def counts(self, name, variants, **options):
        """{variant: (conversions, users)}."""
        totals = dict.fromkeys(variants, (0, 0))
        for variant, _, users, _, conversions in self.rows(name, variants, **options):
            totals[variant] = (totals[variant][0] + conversions, totals[variant][1] + users)
        return totals


_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


def losses(counts):
    """Expected losses and means under uniform priors, from E[max] = ∫ (1 − ∏ F)."""
    a = np.array([1.0 + conversions for conversions, _ in counts.values()])
    b = np.array([1.0 + users - conversions for conversions, users in counts.values()])
    mean = a / (a + b)
    deviation = np.sqrt(mean * (1 - mean) / (a + b + 1))
    cuts = mean[:, None] + deviation[:, None] * np.array([-9, -3, 0, 3, 9, 30])
    cuts = np.unique(np.r_[0, cuts.clip(0, 1).ravel(), 1])
    half = np.diff(cuts)[:, None] / 2
    x = (cuts[:-1, None] + half * (1 + _NODES)).ravel()
    best = (1 - special.betainc(a[:, None], b[:, None], x).prod(0)) @ (half * _WEIGHTS).ravel()
    return best - mean, mean


def lopsided(counts):
    """Whether a chi-square test finds the split far from even."""
    return stats.chisquare([users for _, users in counts.values()]).pvalue < 1e-3


def first_stop(
    events,
    variants,
    relative=0.01,
    absolute=None,
    min_users=100,
    min_conversions=100,
    min_duration=0,
):
    """(index of the event, counts, winner, others under the threshold), or None.

    For one experiment whose events are in order of time and inside the window.
    """
    counts, enrolled, converted = dict.fromkeys(variants, (0, 0)), {}, set()
    for index, event in enumerate(events):
        user = event["user_id"]
        if event["type"] == "exposure" and user not in enrolled:
            variant, change = enrolled.setdefault(user, event["variant"]), (0, 1)
        elif event["type"] == "conversion" and user in enrolled and user not in converted:
            converted.add(user)
            variant, change = enrolled[user], (1, 0)
        else:
            continue
        counts[variant] = (counts[variant][0] + change[0], counts[variant][1] + change[1])
        if (
            min(users for _, users in counts.values()) < min_users
            or len(converted) < min_conversions * len(variants)
            or event["timestamp"] - events[0]["timestamp"] < min_duration
        ):
            continue
        loss, mean = losses(counts)
        order = np.argsort(-mean, kind="stable")
        under = [variants[i] for i in order if loss[i] <= (absolute or relative * mean.max())]
        if under and counts[under[0]][1]:
            return index, dict(counts), under[0], under[1:]
    return None
