"""Eviction thresholds, read as the kubelet reads them."""

from __future__ import annotations

import re

import attrs

from kubeslice.config.faults import Faults
from kubeslice.config.settings import DEFAULT_EVICTION_HARD
from kubeslice.errors import BadValueError
from kubeslice.findings import info, quoted
from kubeslice.model.distributions import DISTRIBUTIONS
from kubeslice.model.parsed_settings import ALLOCATABLE_MEMORY, MEMORY, PIDS, SIGNALS, Level, Threshold
from kubeslice.model.quantity import parse_amount
from kubeslice.model.syntax import parse_duration

_SWITCHED_OFF = ("0%", "100%")


def read_thresholds(faults: Faults, *, pods_enforced: bool) -> tuple[Threshold, ...]:
    settings = faults.settings
    hard = faults.read_map("evictionHard", settings.eviction_hard, SIGNALS, _parse_threshold)
    soft = faults.read_map("evictionSoft", settings.eviction_soft, SIGNALS, _parse_threshold)
    reclaim = faults.read_map(
        "evictionMinimumReclaim", settings.eviction_minimum_reclaim, SIGNALS, _parse_reclaim
    )
    grace = faults.read_map(
        "evictionSoftGracePeriod",
        settings.eviction_soft_grace_period,
        SIGNALS,
        lambda _, text: parse_duration(text) / 10**6,
    )
    for signal in soft:
        if signal not in settings.eviction_soft_grace_period:
            fix = f'add evictionSoftGracePeriod: {{{signal}: "1m30s"}}'
            faults.reject("bad-value", "evictionSoft", "a soft threshold needs a grace period", fix, signal)
    _warn_of_lost_defaults(faults)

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


def _warn_of_lost_defaults(faults: Faults) -> None:
    given = faults.settings.eviction_hard
    lost = [signal for signal in DEFAULT_EVICTION_HARD if signal not in given]
    off = [what for what, signal in (("memory", MEMORY), ("disk", "nodefs.available")) if signal in lost]
    origin = faults.settings.provenance.origins.get("evictionHard")
    if off and origin in [known.defaults_label for known in DISTRIBUTIONS if known.takes_kubelet_arg]:
        kept = ",".join(f"{signal}<{level}" for signal, level in given.items())
        fix = f'add "eviction-hard=memory.available<100Mi,{kept}" to kubelet-arg'
        faults.findings.append(
            info("no-eviction-defaults", f"{origin} have no memory eviction threshold", fix)
        )
    # If every signal is at 0% or 100%, as in a kind cluster, eviction is off on purpose.
    elif off and set(given.values()).difference(_SWITCHED_OFF):
        added = (f'{signal}: "{DEFAULT_EVICTION_HARD[signal]}"' for signal in lost)
        flagged = (f"{signal}<{DEFAULT_EVICTION_HARD[signal]}" for signal in lost)
        faults.warn(
            "eviction-defaults-lost",
            "evictionHard",
            f"setting any signal drops the defaults of the others, so {' and '.join(off)} eviction is off",
            f"add {', '.join(added)}; in a flag, add {','.join(flagged)}",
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
