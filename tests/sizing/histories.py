"""Generated histories of a node, with a sample every 15 minutes."""

import math
import random

from kubeslice.model.samples import Sample, Use
from kubeslice.sizing.history import format_samples

from ..helpers import GI, MI

STEP, DAY = 900, 86_400
WEEK = 7 * DAY

# What the daemons use, in MiB, apart from what they use for each pod.
SHAPES = {
    "steady": lambda seconds, chance: 300,
    "daily peaks": lambda seconds, chance: 300 + 200 * max(0, math.sin(seconds / DAY * math.tau)) ** 8,
    "a leak": lambda seconds, chance: 300 + 40 * seconds / DAY,
    "a leak that restarts end": lambda seconds, chance: 300 + 60 * (seconds % (3 * DAY)) / DAY,
    "a burst": lambda seconds, chance: 300 + chance.uniform(380, 420) * (200 <= seconds % WEEK // STEP < 203),
}


def sample(seconds=0, *, kube=100 * MI, system=50 * MI, pods=10, node="a", boot="first", cores=0.1, **use):
    """`use` holds further fields of the daemons' `Use`."""
    daemons = Use(round(kube), round(seconds * cores * 10**6), 200)._replace(**use)
    return Sample(node, boot, seconds, 4000, 16 * GI, 110, pods, daemons, Use(system, 0, 100))


def history(shape="steady", *, days=7, seed=0, pods=lambda seconds: 30, per_pod=6, **fields):
    chance = random.Random(seed)
    return [
        sample(
            seconds,
            kube=(SHAPES[shape](seconds, chance) + per_pod * pods(seconds)) * chance.gauss(1, 0.02) * MI,
            pods=pods(seconds),
            **fields,
        )
        for seconds in range(0, round(days * DAY) + 1, STEP)
    ]


def save(file, samples):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(format_samples(samples))
    return file
