"""Eviction thresholds, read as the kubelet reads them."""

from __future__ import annotations

import re
import struct

import attrs

from kubeslice.errors import BadValueError
from kubeslice.findings import quoted
from kubeslice.model.quantity import ZERO, Quantity, parse_amount
from kubeslice.model.review import Review
from kubeslice.model.scalars import parse_duration
from kubeslice.model.settings import DEFAULT_EVICTION_HARD

MEMORY = "memory.available"
ALLOCATABLE_MEMORY = "allocatableMemory.available"
PIDS = "pid.available"
SIGNALS = (
    MEMORY,
    ALLOCATABLE_MEMORY,
    PIDS,
    *(f"{disk}fs.{what}" for disk in ("node", "image", "container") for what in ("available", "inodesFree")),
)
_SWITCHED_OFF = ("0%", "100%")


def _float32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


@attrs.frozen
class Level:
    """A fixed amount, or a percentage of capacity."""

    amount: Quantity = ZERO
    percent: float | None = None

    def of(self, capacity: int) -> Quantity:
        if self.percent is None:
            return self.amount
        # The kubelet holds the fraction in 32 bits, and it shows: 5% of 10Gi is 536870920.
        return Quantity.of(int(capacity * _float32(_float32(self.percent) / 100)))

    def __str__(self) -> str:
        return str(self.amount) if self.percent is None else f"{self.percent:g}%"


@attrs.frozen
class Threshold:
    signal: str
    level: Level
    grace_seconds: float = 0
    """Zero makes it a hard threshold."""
    minimum_reclaim: Level = Level()


def read_thresholds(review: Review, *, pods_enforced: bool) -> tuple[Threshold, ...]:
    settings = review.settings
    hard = review.read_map("evictionHard", settings.eviction_hard, SIGNALS, _parse_threshold)
    soft = review.read_map("evictionSoft", settings.eviction_soft, SIGNALS, _parse_threshold)
    reclaim = review.read_map(
        "evictionMinimumReclaim", settings.eviction_minimum_reclaim, SIGNALS, _parse_reclaim
    )
    grace = review.read_map(
        "evictionSoftGracePeriod",
        settings.eviction_soft_grace_period,
        SIGNALS,
        lambda _, text: parse_duration(text) / 10**6,
    )
    for signal in soft:
        if signal not in settings.eviction_soft_grace_period:
            fix = f'add evictionSoftGracePeriod: {{{signal}: "1m30s"}}'
            review.reject("bad-value", "evictionSoft", "a soft threshold needs a grace period", fix, signal)
    _warn_of_lost_defaults(review)

    timed = [(signal, level, 0.0) for signal, level in hard.items()]
    timed += [(signal, level, grace[signal]) for signal, level in soft.items() if signal in grace]
    thresholds = [
        Threshold(signal, level, wait, reclaim.get(signal, Level())) for signal, level, wait in timed
    ]
    if pods_enforced and not settings.allocatable_ignore_eviction:
        thresholds += [
            attrs.evolve(threshold, signal=ALLOCATABLE_MEMORY)
            for threshold in thresholds
            if threshold.signal == MEMORY and not threshold.grace_seconds
        ]
    return tuple(thresholds)


def _warn_of_lost_defaults(review: Review) -> None:
    given = review.settings.eviction_hard
    lost = [signal for signal in DEFAULT_EVICTION_HARD if signal not in given]
    off = [what for what, signal in (("memory", MEMORY), ("disk", "nodefs.available")) if signal in lost]
    if given and off:
        review.warn(
            "eviction-defaults-lost",
            "evictionHard",
            f"setting any signal drops the defaults of the others, so {' and '.join(off)} eviction is off",
            "add " + ", ".join(f'{signal}: "{DEFAULT_EVICTION_HARD[signal]}"' for signal in lost),
        )


def _parse_level(signal: str, text: str) -> Level:
    if not text.endswith("%"):
        return Level(parse_amount("pid" if signal == PIDS else signal, text))
    if not re.fullmatch(r"\+?([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)%", text) or float(text[:-1]) > 100:
        raise BadValueError(f"{quoted(text)} is not a percentage from 0 to 100", "write it like 10% or 7.5%")
    return Level(percent=float(text[:-1]))


def _parse_threshold(signal: str, text: str) -> Level | None:
    if text in _SWITCHED_OFF:
        return None
    level = _parse_level(signal, text)
    if level == Level():
        raise BadValueError(f"{quoted(text)} is not above zero", "write 0% to switch the signal off")
    return level


def _parse_reclaim(signal: str, text: str) -> Level:
    level = _parse_level(signal, text)
    if level.percent == 0:
        raise BadValueError(f"{quoted(text)} is not above zero", 'write "0", or remove it')
    return level
