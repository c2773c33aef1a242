"""What `--disk-limits` costs a pod that writes, and what it gains a daemon, on five kinds of volume."""

from __future__ import annotations

import json
import statistics
import threading
from typing import NamedTuple

from tests.vm.guest import Guest

SLOW, FAST, UNLIMITED, PAUSED = (12_000_000, 300), (120_000_000, 3000), (0, 0), (0, 1)
SECONDS, LAST_SECONDS = 20, 5
SIZES = ("1m", "40k", "4k")
APPLY = "kubeslice apply --protection full --kube-reserved memory=256Mi --disk-limits"
FIO = f"fio --direct=1 --rw=randwrite --time_based --runtime={SECONDS} --output-format=json"
IN_SLICE = "systemd-run --quiet --scope --slice"
DAEMON = f"{IN_SLICE}=podruntime {FIO} --name=daemon --filename=/var/small --bs=4k --thinktime=200ms"
POD = f"""{IN_SLICE}=kubepods {FIO} --name=pod --filename=/var/large --ioengine=libaio --iodepth=32 \
    --write_bw_log=/run/pod --log_avg_msec=1000"""


class Volume(NamedTuple):
    limits: tuple[int, int]
    """The bandwidth and the IOPS that its provider states."""
    changes: tuple[tuple[float, tuple[int, int]], ...] = ()
    """Other limits, each with the second of the run at which they begin."""


VOLUMES = {
    "slow": Volume(SLOW),
    "ten times as fast": Volume(FAST),
    "burst credit ends": Volume(SLOW, ((0, FAST), (5, SLOW))),
    "pauses for 10 s": Volume(FAST, ((2, PAUSED), (12, FAST))),
    "no limit": Volume(UNLIMITED),
}


class Result(NamedTuple):
    bytes_per_second: float
    at_the_end: float
    """The same in the last seconds, which shows whether the kernel's rate has recovered."""
    daemon_seconds: float


def measure(guest: Guest, volume: Volume, size: str) -> Result:
    guest.throttle_disk(*volume.limits)
    timers = [threading.Timer(second, guest.throttle_disk, limits) for second, limits in volume.changes]
    for timer in timers:
        timer.start()
    guest.run(f"{DAEMON} > /run/daemon.json & {POD} --bs={size} > /run/pod.json; wait")
    pod, daemon = (
        json.loads(guest.run(f"cat /run/{name}.json").stdout)["jobs"][0]["write"]
        for name in ("pod", "daemon")
    )
    log = [line.split(",")[:2] for line in guest.run("cat /run/pod_bw.1.log").stdout.splitlines()]
    last = [int(kibibytes) * 1024 for _, kibibytes in log[-LAST_SECONDS:]]
    return Result(pod["bw_bytes"], statistics.mean(last), daemon["lat_ns"]["mean"] / 10**9)


def measure_sizes(guest: Guest, volume: Volume, disk_limits: str) -> list[Result]:
    """One load follows the other, so each starts at the rate that the last has left."""
    guest.throttle_disk(*UNLIMITED)
    guest.run(f"{APPLY} {disk_limits}")
    return [measure(guest, volume, size) for size in SIZES]


def compare(result: Result, peer: Result) -> str:
    whole, end = result.bytes_per_second / peer.bytes_per_second, result.at_the_end / peer.at_the_end
    return f"{whole:.0%}, then {end:.0%}; {result.daemon_seconds * 1000:.0f} ms"


def main() -> None:
    print("| Volume | Request | No io.cost | `auto` | Figures |", "|---" * 5 + "|", sep="\n")
    for name, volume in VOLUMES.items():
        # The kernel keeps its rate until a reboot, so each volume gets a new guest.
        with Guest("257", mebibytes=1024, is_parallel=True) as guest:
            guest.run("head -c 256M /dev/zero > /var/large; head -c 4M /dev/zero > /var/small; sync")
            peers = measure_sizes(guest, volume, "none")
            typed = ["-"] * len(SIZES)
            if volume.limits != UNLIMITED:
                figures = "bandwidth={},iops={}".format(*volume.limits)
                typed = list(map(compare, measure_sizes(guest, volume, figures), peers))
            automatic = map(compare, measure_sizes(guest, volume, "auto"), peers)
            for size, peer, *cells in zip(SIZES, peers, automatic, typed):
                plain = f"{peer.bytes_per_second / 10**6:.1f} MB/s; {peer.daemon_seconds * 1000:.0f} ms"
                print(f"| {' | '.join([name, size, plain, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
