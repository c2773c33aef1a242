"""The lines that `incidents` looks for. Each row has a sign, which is a kind of line, and a pattern for it.

Every pattern matches from the start of a line. The kubelet and the runtime quote what pods say, such as a
probe's output, but never at the start. journalctl searches with the same patterns, so they must suit PCRE.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from kubeslice.postmortem.events import Event
from kubeslice.postmortem.journal import JOURNALD, KERNEL, SYSTEMD, Entry

# The kernel begins some lines with a process's name, which that process chooses.
_NOT_A_NAME = r"(?!.{1,15}(?:\[\d+\]: | invoked oom-killer))"
_OF_KERNEL = [
    ("ram", r"Memory: \d+K/(?P<kib>\d+)K available"),
    ("cpus", r"smp: Brought up \d+ nodes?, (?P<count>\d+) CPU"),
    ("oom-use", r"memory: usage (?P<kib>\d+)kB, limit \d+kB"),
    ("oom-use", r"(?P<pages>\d+) pages RAM$"),
    ("oom-reserved", r"(?P<pages>\d+) pages reserved$"),
    ("oom-task", r"\[ *(?P<pid>\d+)\] +\d+ +\d+ +\d+ +(?P<pages>\d+) [-\d ]+ (?P<name>.*)"),
    ("oom-place", r"oom-kill:.*?,(?:oom_memcg=(?P<full>/[^,]*)|global_oom),task_memcg=(?P<cgroup>/[^,]*),"),
    ("oom-place", r"Task in (?P<cgroup>/\S*) killed as a result of limit of (?P<full>/\S*)"),  # Before 5.0
    ("oom-place", r"Out of memory[^:]*: Kill process \d+ "),  # Before 5.0
    ("oom-kill", r"(?:[\w ]*[Oo]ut of memory[^:]*: )?Killed process (?P<pid>\d+) \((?P<name>.*)\)"),
    ("fork-refused", r"cgroup: fork rejected by pids controller in (?P<cgroup>/.*)"),
    ("hung-task", r"INFO: task .+ blocked (?:in I/O wait )?for more than \d+ seconds"),
    ("lockup", r"(?:(?:NMI )?watchdog: )?BUG: soft lockup - CPU"),
    ("lockup", r"(?:(?:NMI )?watchdog: )?(?:CPU\d+: )?Watchdog detected hard LOCKUP"),
    ("lockup", r"(?:rcu: )?INFO: rcu_(?:sched|preempt|bh) (?:self-detected stall|detected stalls) on CPU"),
    ("lockup", r"BUG: workqueue lockup - pool"),
    ("oops", r"BUG: (?:unable to handle|kernel NULL pointer dereference)"),
    ("oops", r"Unable to handle kernel "),  # On ARM
    ("oops", r"kernel BUG at \S+:\d+!"),
    ("oops", r"Kernel panic - not syncing"),
    ("oops", r"(?:Oops|Internal error|general protection fault)[^\[]*: [0-9a-f]+ \[#\d+\]"),
    ("oops", r"(?:invalid opcode|divide error|double fault|stack segment|int3): [0-9a-f]+ \[#\d+\]"),
    ("file-system-lost", r"(?:EXT[234]|F2FS)-fs \(\S+\): .*[Rr]emounting filesystem read-only"),
    ("file-system-lost", r"Aborting journal on device "),
    ("file-system-lost", r"XFS \(\S+\): .*(?:Shutting down filesystem|Filesystem has been shut down)"),
    ("file-system-lost", r"BTRFS \w+ \(device [^)]+\): forced readonly"),
    ("stuck-device", r"(?:\w+: )?(?:I/O|critical \w+|timeout) error, dev (?!fd|sr|loop)"),
    ("stuck-device", r"nfs: server \S+ not responding"),
    ("stuck-device", r"unregister_netdevice: waiting for \S+ to become free"),
    ("network-fault", r"[a-z]\S* (?:\S+ ){0,5}Link (?:is )?[Dd]own"),
    ("network-fault", r"(?:[a-z]\S* \S+ \S+: )?NETDEV WATCHDOG: .*transmit queue"),
    ("network-fault", r"nf_conntrack: .*table full|neighbour: \w+: neighbor table overflow"),
]
_OF_JOURNALD = [
    ("journal-started", r"Journal started"),
    ("shutdown", r"Journal stopped"),
    ("memory-pressure", r"Under memory pressure"),
    ("journal-full", r"Failed to (?:write entry|create new \w+ journal).*No space left on device"),
]
_OF_SYSTEMD = [
    ("multi-user", r"Reached target (?:multi-user\.target|Multi-User System)"),
    ("shutdown", r"Stopped target (?:multi-user\.target|Multi-User System)"),
    ("shutdown", r"Reached target (?:shutdown\.target|(?:System )?Shutdown)"),
    ("shutdown", r"Shutting down\.$"),
    ("started", r"Started (?!cri-containerd-|crio-|libcontainer |docker-)"),
    ("started", r"Created slice (?:libcontainer container )?\S*kubepods\S*-pod"),
    ("starting", r"Starting "),
    ("unstartable", r"Dependency failed for "),
    ("stopping", r"Stopping "),
    ("ended", r"\S+\.service: (?:Deactivated successfully|Succeeded)"),
    ("exited", r"\S+: (?P<how>Main process exited.*)"),
    ("failed", r"\S+: (?P<how>Failed with result '.*')"),
    ("failed", r"\S+: Scheduled restart job"),  # A clean exit that nobody asked for logs only this.
    ("consumed", r"\S+: Consumed (?P<cpu>.+?) CPU time"),
    ("oomd-kill", r"(?:kubepods|cri-containerd|crio)\S*: systemd-oomd killed "),
    ("systemd-frozen", r"Freezing execution"),
]

# These follow klog's header, in text or in JSON. Before 1.22, many began in lower case and had no quotes.
_KLOG = r'(?:[IWEF]\d{4} [\d:.]+ +\d+ [\w.]+:\d+\] "?|\{"ts":[\d.e+]+,(?:"\w+":"[^"]*",)*?"msg":")'
_NOT_ANSWERING = r"(?P<how>pleg was last seen active [\w.]+ ago|container runtime is down)"
_NO_LEASE = r"[Ff]ailed to (?:update (?:node )?lease|ensure (?:node )?lease exists)"
_NO_FORK = r"fork/exec \S+ resource temporarily unavailable"
_POD_FAILED = r"(?:RunPodSandbox from runtime service failed|Error syncing pod).*"
_OF_KUBELET = [
    ("reclaim", r"[Ee]viction manager: attempting to reclaim(?:.*?resourceName)?\W+(?P<resource>[\w-]+)"),
    ("reclaimed", r"[Ee]viction manager: able to reduce "),
    ("evicted", r"[Ee]viction manager: pod (?:\S+ )?(?:is evicted successfully|failed to evict)"),
    ("lease-timeout", _NO_LEASE + r".*(?:Timeout exceeded|deadline exceeded|[Oo] timeout|handshake timeout)"),
    ("api-failure", _NO_LEASE + r"(?!.*the object has been modified)"),
    ("api-failure", r"Error updating node status, will retry|Unable to register node "),
    ("runtime-silent", r"(?:[Ss]kipping pod synchronization|Node became not ready).*?" + _NOT_ANSWERING),
    ("no-sync", r"[Ss]kipping pod synchronization"),  # For any other reason
    ("slow-loop", r'Housekeeping took longer than .*(?:actual|seconds)"?[=:]"?(?P<span>\d[\dhm][\w.]*)'),
    ("no-network", r"Container runtime network not ready"),
    ("no-pid", r'[^"]*"(?: err=|,.*"err":)"' + _NO_FORK),
    ("no-pid", r"RunPodSandbox from runtime service failed.*" + _NO_FORK),
    ("systemd-silent", _POD_FAILED + r"Timeout waiting for systemd to create"),
    ("systemd-silent", _POD_FAILED + r"freedesktop\.systemd1': timed out"),
    ("last-words", r"command failed|Failed to (?:start|run) (?:ContainerManager|cAdvisor|[Kk]ubelet)"),
]

# These follow logrus's header, in text or in JSON. containerd 2 writes a sandbox's fields in another form.
_LOGRUS = r'(?:time="[^"]+" level=\w+ msg=|\{(?:"\w+":"(?:[^"\\]|\\.)*",)*?"msg":)"'
_SANDBOX = (
    r"RunPodSandbox for (?:\S+PodSandboxMetadata\{)?[Nn]ame:\W*(?P<name>[a-z0-9.-]+)\W+"
    r"[Uu]id:\W*(?P<uid>[\w-]+)\W+[Nn]amespace:\W*(?P<namespace>[a-z0-9-]+)"
)
_CRIO_POD = r"(?P<namespace>[a-z0-9-]+)/(?P<name>[a-z0-9.-]+)/POD"
_OF_RUNTIME = [
    ("sandbox-done", _SANDBOX + r".* (?:returns sandbox id|failed)"),
    ("sandbox-done", r"Ran pod sandbox \w+ with infra container: " + _CRIO_POD),
    ("sandbox-begun", _SANDBOX),
    ("sandbox-begun", r"Running pod sandbox: " + _CRIO_POD),
    ("pod-uid", r"Got pod network \S+Name:(?P<name>\S+) Namespace:(?P<namespace>\S+) \S+ UID:(?P<uid>\S+)"),
    ("shim-timeout", r"(?:get state for|failed to handle \w* ?TaskExit event) .*context deadline exceeded"),
    ("child-exited", r"Kubelet exited: "),  # RKE2 restarts its kubelet without systemd.
    ("last-words", r"(?:Shutdown request received: \W*)?(?:kubelet|containerd) exited: "),
]
# These lines have no header, or are recognised by their header alone.
_OF_ANY_DAEMON = [
    ("no-thread", r"runtime(?:/cgo: pthread_create failed|: failed to create new OS thread)"),
    ("last-words", r"panic: |fatal error: |SIG[A-Z]+: |Error: |containerd: |failed to start daemon"),
    ("last-words", r'F\d{4} [\d:.]+ |time="[^"]+" level=fatal '),
]

# How the kubelet names a pod: in text, in JSON, and before 1.22.
POD_FORMS = (
    r' pod="(?P<namespace>[a-z0-9-]+)/(?P<name>[a-z0-9.-]+)"',
    r'"pod":\{"name":"(?P<name>[a-z0-9.-]+)","namespace":"(?P<namespace>[a-z0-9-]+)"',
    r" pod (?P<name>[a-z0-9.-]+)_(?P<namespace>[a-z0-9-]+)\(",
)
# A sick node repeats these for days, so a repeat is only counted.
REPEATED_SIGNS = {
    *("lease-timeout", "api-failure", "runtime-silent", "shim-timeout", "no-network", "no-pid"),
    *("memory-pressure", "no-sync", "journal-full", "stuck-device", "network-fault"),
}

_DAEMON = "daemon"
_TABLES = [
    (KERNEL, _NOT_A_NAME, _OF_KERNEL),
    (JOURNALD, "", _OF_JOURNALD),
    (SYSTEMD, "", _OF_SYSTEMD),
    (_DAEMON, _KLOG, _OF_KUBELET),
    (_DAEMON, _LOGRUS, _OF_RUNTIME),
    (_DAEMON, "", _OF_ANY_DAEMON),
]
_COMPILED = [
    (source, re.compile(header), [(sign, re.compile(wording)) for sign, wording in rows])
    for source, header, rows in _TABLES
]


def _either(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(patterns)})"


# Each header appears once, since journalctl tries this on every line. PCRE refuses repeated group names.
_ANY_WORDING = _either(header + _either(row[1] for row in rows) for _, header, rows in _TABLES)
GREP = ("--grep=^" + re.sub(r"\?P<\w+>", "?:", _ANY_WORDING), "--case-sensitive=true")


def recognise(entry: Entry) -> Event | None:
    """The event for the first row that matches the entry, or None."""
    writer = entry.source if entry.source in (KERNEL, JOURNALD, SYSTEMD) else _DAEMON
    for source, header, rows in _COMPILED:
        if source == writer and (start := header.match(entry.text)):
            for sign, wording in rows:
                if match := wording.match(entry.text, start.end()):
                    values = {name: text for name, text in match.groupdict().items() if text}
                    return Event(sign, entry, values)
    return None


def without_header(text: str) -> str:
    return re.sub(
        r'^(?:[IWEF]\d{4} [^\]]*\] (?:"command failed" err=)?|time="[^"]+" |\{"ts":.*?"msg":)', "", text
    )


def error_in(text: str) -> str:
    """The error that a line of the kubelet's gives, without the request that failed."""
    match = re.search(r'(?: err=|,"err":)"((?:[^"\\]|\\.)*)"|(?:error|err|message): ?(.*?)"?}?$', text)
    said = (match[1] or match[2] or "").replace('\\"', '"') if match else without_header(text)
    return re.sub(r'^.*?\b[A-Z][a-z]+ "?https://\S+ ', "", said)


_SECONDS = {"y": 31_557_600, "month": 2_629_800, "w": 604_800, "d": 86_400, "h": 3600, "min": 60, "m": 60}


def seconds_in(span: str) -> float:
    """A span of time as Go or systemd writes it, such as 1m6.9s or 1min 6.900s."""
    factors = {**_SECONDS, "s": 1, "": 1}
    return sum(
        float(number) * factors.get(unit, 0) for number, unit in re.findall(r"(\d+\.?\d*)([a-z]*)", span)
    )
