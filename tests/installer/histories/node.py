"""The node that a history plays on, seen from inside its sandbox. It uses none of kubeslice's readers."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import yaml

from . import program

PROGRAM, KUBELET = Path("/usr/local/bin/kubeslice"), "kubelet.service"
CONFIG, OWN_FOLDER, UNITS = "/var/lib/kubelet/config.yaml", "/var/lib/kubelet/conf.d", "/etc/systemd/system"
HEADER = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
FLAGS = {"kube-reserved": "kubeReserved", "system-reserved": "systemReserved", "max-pods": "maxPods"}
SETTINGS = {**FLAGS, "pod-max-pids": "podPidsLimit"}
SERVICES = {
    "containerd.service": ["ExecStart=/bin/sleep 9999"],
    # Its failure takes longer than a second, after which a job's result is easily lost.
    "agent.service": [
        "ExecStartPre=/bin/sh -c '! rm /run/fails || ! sleep 1.2'",
        "ExecStart=/bin/sleep 9999",
    ],
    "prepare.service": [
        "Type=oneshot",
        "ExecStart=/bin/sh -c 'test -e /run/flags || sleep 0.5; cp /var/lib/flags /run'",
    ],
}
READS_FLAGS = "[Service]\nEnvironmentFile=/var/lib/flags\nExecStart={kubelet} $ARGS"
SHAPES = {
    "variable": READS_FLAGS,
    "own folder": f"{READS_FLAGS} --config-dir={OWN_FOLDER}",
    "specifier": "[Service]\nExecStart={kubelet} {flags} --hostname-override=%H",
    "written at boot": "Wants=prepare.service\nAfter=prepare.service\n"
    + READS_FLAGS.replace("var/lib", "run"),
}


class Result(NamedTuple):
    status: int
    output: str


def sh(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout.strip()


def systemctl(*words):
    return subprocess.run(["systemctl", "--user", *words], capture_output=True, text=True).stdout.strip()


def show(unit, *names):
    return dict(line.split("=") for line in systemctl("show", f"--property={','.join(names)}", unit).split())


def merged(documents, flags):
    """The kubelet's settings by names such as `kubeReserved.cpu`. Its flags replace the files' whole maps."""
    settings, from_flags = {}, {}
    for document in documents:
        for key, value in document.items():
            settings[key] = {**settings.get(key, {}), **value} if isinstance(value, dict) else value
    for name, _, text in (flag.removeprefix("--").partition("=") for flag in flags):
        if key := SETTINGS.get(name):
            entries = "=" in text and dict(entry.split("=") for entry in text.split(","))
            from_flags[key] = {**from_flags.get(key, {}), **entries} if entries else text
    flat = {}
    for key, value in {**settings, **from_flags}.items():
        entries = (
            {f".{name}": text for name, text in value.items()} if isinstance(value, dict) else {"": value}
        )
        flat.update((key + name, str(text)) for name, text in entries.items() if key in SETTINGS.values())
    return flat


def prepare():
    """Gives /etc a disk that can be filled, and the machine a size that can be changed."""
    sh("cp -a /etc /run/etc && mount -t tmpfs -o size=1m,mode=755 tmpfs /etc && cp -a /run/etc/. /etc")
    sh("cp /proc/meminfo /run/meminfo && mount --bind /run/meminfo /proc/meminfo")
    sh("mkdir /usr/local/bin/new")
    program.load()
    program.serve()


def clear():
    systemctl("stop", KUBELET, *SERVICES)
    empty_disk()
    sh(f"rm -rf {UNITS}/* /etc/kubeslice /var/lib/kubelet/* /var/lib/kubeslice /run/fails")
    os.mkdir(OWN_FOLDER)
    for name, lines in SERVICES.items():
        Path(UNITS, name).write_text(
            "\n".join(["[Unit]", "StartLimitIntervalSec=0", "[Service]", *lines, ""])
        )
    put_program_back()


def put_program_back():
    PROGRAM.write_text(program.CLIENT)
    PROGRAM.chmod(0o755)


def fill_disk():
    sh("cat /dev/zero > /etc/filler")


def empty_disk():
    Path("/etc/filler").unlink(missing_ok=True)


def write_input(config, flags):
    document = {**HEADER, "cgroupDriver": "systemd", "failSwapOn": False, **config}
    Path(CONFIG).write_text(yaml.safe_dump(document))
    Path("/var/lib/flags").write_text(f'ARGS="--config={CONFIG} {" ".join(flags)}"\n')
    shutil.copy("/var/lib/flags", "/run/flags")


def write_unit(shape, flags, *, moves_kubelet):
    """An upgrade of the kubelet's package may move its program."""
    (kubelet,) = Path("/usr/local/bin").rglob("kubelet")
    if moves_kubelet:
        kubelet = kubelet.rename(f"/usr/local/bin/{'' if kubelet.parent.name == 'new' else 'new/'}kubelet")
    text = SHAPES[shape].format(kubelet=kubelet, flags=" ".join([f"--config={CONFIG}", *flags]))
    Path("/var/lib/kubelet.service").write_text(f"[Unit]\nStartLimitIntervalSec=0\n{text}\n")
    with contextlib.suppress(FileExistsError):  # The link lets the unit be edited while /etc is full.
        os.symlink("/var/lib/kubelet.service", f"{UNITS}/{KUBELET}")
    systemctl("daemon-reload")


def reboot(gibibytes):
    # A run of the boot unit that a service has started must not live on into the next boot.
    systemctl("stop", KUBELET, *SERVICES, "kubeslice.service", "kubepods.slice", "podruntime.slice")
    sh("rm -rf /run/systemd/system/* /run/kubeslice /run/flags /run/fails")
    sh("cd $XDG_RUNTIME_DIR && rm -rf kubeslice systemd/user.control")
    sizes = (f"{name}: {gibibytes << 20} kB\n" for name in ("MemTotal", "MemFree", "MemAvailable"))
    Path("/run/meminfo").write_text("".join(sizes))
    systemctl("daemon-reload")
    systemctl("start", KUBELET, "containerd.service", "agent.service")


def set_pods(requests):
    """Leaves what a kubelet from 1.33 does, for pods with these requests in mebibytes."""
    entries = {
        uid: {"ContainerResources": {"main": {"requests": {"memory": f"{mebibytes}Mi"}}}}
        for uid, mebibytes in requests.items()
    }
    Path("/var/lib/kubelet/allocated_pods_state").write_text(
        json.dumps({"data": json.dumps({"entries": entries})})
    )
    for gone in (folder for folder in Path("/var/lib/kubelet").glob("pods/*") if folder.name not in requests):
        shutil.rmtree(gone)
        systemctl("stop", f"kubepods-burstable-pod{gone.name}.slice")
    for uid in requests:
        os.makedirs(f"/var/lib/kubelet/pods/{uid}/containers/main", exist_ok=True)
    if requests:
        systemctl("start", *(f"kubepods-burstable-pod{uid}.slice" for uid in requests))


def running_kubelet():
    """Its process ID, once it has either finished its start or failed. None if it does not run."""
    for _ in range(3000):
        state = show(KUBELET, "MainPID", "Job")
        if not state["Job"] and state["MainPID"] == "0":
            return None
        with contextlib.suppress(OSError):
            if not state["Job"] and Path(f"/proc/{state['MainPID']}/wchan").read_text().endswith("pause"):
                return state["MainPID"]
        time.sleep(0.02)
    raise AssertionError("the kubelet neither starts nor fails")


def settings_of(pid):
    documents = filter(None, yaml.safe_load_all(Path("/run/kubelet-input.yaml").read_text()))
    return merged(documents, Path(f"/proc/{pid}/cmdline").read_text().split("\0"))


def files():
    """The hidden drafts of a command that was killed are left out, since any later command clears them."""
    folders = map(Path, (UNITS, "/etc/kubeslice", OWN_FOLDER))
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("[!.]*") if path.is_file()}


def kubeslice(*words, interruption=None):
    """`interruption` is a signal, and the number of the "write" or of the "line" at which it comes."""
    number, kind, count = interruption or (None, None, None)
    reader, writer = os.pipe()
    fatal = (signal.Signals[number], count) if kind == "write" else None
    pid = program.fork(["command", *words], [writer, writer], fatal=fatal)
    os.close(writer)
    lines = []
    with open(reader) as output:
        for line in output:
            lines.append(line)
            if kind == "line" and len(lines) == count:
                os.kill(pid, signal.Signals[number])
    return Result(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), "".join(lines))
