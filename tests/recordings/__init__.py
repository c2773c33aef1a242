import json
import re
from pathlib import Path
from typing import NamedTuple

import kubeslice

_MICROSECONDS = {"us": 1, "ms": 10**3, "s": 10**6}


class Recording(NamedTuple):
    file: Path

    def __str__(self):
        return f"{self.file.parent.name}-v{self.version}"

    @property
    def version(self):
        return int(self.file.stem[-1])

    @property
    def record(self):
        return json.loads(self.file.read_text())

    @property
    def config(self):
        return kubeslice.load_config(self.file.with_name("kubelet.yaml"))

    @property
    def pods(self):
        file = self.file.with_name("pods.json")
        return json.loads(file.read_text())["items"] if file.exists() else []

    @property
    def capacity(self):
        node = self.record["node"]
        return {
            "cpu": node["cpus"],
            "memory": node["memory_bytes"],
            "pid": min(node["pid_max"], node["threads_max"]),
            "hugepages-2Mi": f"{2 * node['hugepages_2Mi']}Mi",
        }

    def limits(self, unit):
        """The limits that the kubelet set on a unit, as numbers."""
        shown = self.record["units"][unit]
        names = [
            name
            for name in shown
            if name.endswith(("Weight", "Shares", "USec", "Min", "Low", "Max", "Limit"))
        ]
        limits = {
            name: _number(shown[name]) for name in names if shown[name] not in ("infinity", "[not set]", "0")
        }
        if "CPUQuotaPerSecUSec" not in limits:
            limits.pop("CPUQuotaPeriodUSec", None)  # a period alone limits nothing
        return limits


def _number(shown):
    terms = re.findall(r"([\d.]+)(us|ms|s)", shown)
    return round(sum(float(number) * _MICROSECONDS[unit] for number, unit in terms)) if terms else int(shown)


RECORDINGS = [Recording(file) for file in sorted(Path(__file__).parent.glob("*/recorded-v?.json"))]
