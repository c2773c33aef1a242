"""However its unit is written, a kubelet gets its settings, and never depends on kubeslice to start."""

import pytest

from kubeslice.kernel.machine import Machine
from kubeslice.model.protection import memory_for_system

from ..config.support import HEADER
from ..inputs.distributions import CONFIG, ETC, service
from .live_node import KUBELET

UNIT, VARIABLES = f"{ETC}/kubelet.service", "/etc/default/kubelet"
OWN = f"--config={CONFIG} --max-pods=58"
READS_FILE = f"EnvironmentFile={VARIABLES}"
# Each shape is the unit's lines and the text of its environment file.
SHAPES = {
    "one generated variable": ([READS_FILE, f"ExecStart={KUBELET} $ARGS"], f'ARGS="{OWN}"'),
    "a reservation among the flags": (
        [READS_FILE, f"ExecStart={KUBELET} $ARGS"],
        f'ARGS="{OWN} --kube-reserved=cpu=70m,memory=100Mi"',
    ),
    "flags with no config file": (
        [READS_FILE, f"ExecStart={KUBELET} \\", "  --cgroup-driver=systemd --fail-swap-on=false $ARGS"],
        "ARGS=--max-pods=58 --kube-reserved=cpu=70m",
    ),
    "an empty variable last": ([READS_FILE, f"ExecStart={KUBELET} $ARGS $EXTRA"], f'ARGS="{OWN}"\nEXTRA='),
    "an Environment= variable": ([f'Environment="ARGS={OWN}"', f"ExecStart={KUBELET} $ARGS"], ""),
    "no variable": ([f"ExecStart={KUBELET} {OWN}"], ""),
}
RESERVE = ("--kube-reserved=memory=600Mi", "--configure-kubelet")


def lay_out(node, shape, pods=58):
    lines, variables = SHAPES[shape]
    for path, text in ((UNIT, service(*lines)), (VARIABLES, f"{variables}\n")):
        node.put(path, text.replace("=58", f"={pods}"))


@pytest.mark.parametrize("shape", SHAPES)
def test_it_is_configured_follows_a_rewrite_starts_alone_and_goes_back(live, shape):
    lay_out(live, shape)
    live.start()
    first_flags, first_files = live.flags(), live.files()
    own = live.settings().get("kubeReserved", {})

    live.install(*RESERVE, "--restart")
    assert live.settings()["kubeReserved"] == {**own, "memory": "600Mi"}
    assert live.show("kubelet.service", "Slice") == "podruntime.slice"
    assert {path: live.files()[path] for path in first_files} == first_files

    lay_out(live, shape, pods=31)
    live.start()
    settings = live.settings()
    assert (settings["maxPods"], settings["kubeReserved"]["memory"]) == (31, "600Mi")
    lay_out(live, shape)

    program = live.path / "usr/local/bin/kubeslice"
    moved = program.rename(live.path / "moved")
    live.reboot()
    assert live.flags() == first_flags
    moved.rename(program)
    live.reboot()
    assert live.settings()["kubeReserved"]["memory"] == "600Mi"

    live.execute("kubeslice", "uninstall", "--restart")
    assert (live.flags(), live.files()) == (first_flags, first_files)


@pytest.mark.parametrize(("minor", "reads_drop_ins"), [(29, False), (30, True)])
def test_a_kubelet_that_reads_no_drop_ins_gets_flags(live, minor, reads_drop_ins):
    live.put("/etc/kubelet-version", f"Kubernetes v1.{minor}.2\n")
    live.put(CONFIG, f"{HEADER}cgroupDriver: systemd\nfailSwapOn: false\nkubeReserved: {{cpu: 70m}}\n")
    lay_out(live, "no variable")
    live.install(*RESERVE)
    live.start()
    assert any("--config-dir" in flag for flag in live.flags()) == reads_drop_ins
    assert live.settings()["kubeReserved"] == {"cpu": "70m", "memory": "600Mi"}


def test_the_copy_of_the_command_is_as_private_as_the_unit(live):
    lay_out(live, "no variable")
    (live.path / UNIT.lstrip("/")).chmod(0o600)
    live.install(*RESERVE)
    live.start()
    assert live.execute("sh", "-c", "stat -c %a /run/systemd/system/kubelet.service.d/*").stdout == "600\n"


def test_an_upgrade_of_the_unit_counts_while_the_program_is_gone(live):
    lay_out(live, "no variable")
    live.install(*RESERVE, "--restart")
    (live.path / "usr/local/bin/kubeslice").unlink()
    lay_out(live, "no variable", pods=31)
    live.start()
    assert live.flags() == [f"--config={CONFIG}", "--max-pods=31"]


def test_an_edit_of_the_unit_counts_even_if_the_boot_unit_has_missed_it(live):
    lay_out(live, "no variable")
    live.start()
    live.install(*RESERVE, "--restart")
    lay_out(live, "no variable", pods=31)
    live.systemctl("daemon-reload")
    live.systemctl("restart", "--job-mode=ignore-requirements", "kubelet.service")
    settings = live.settings()
    assert (settings["maxPods"], settings["kubeReserved"]["memory"]) == (31, "600Mi")


def test_flags_that_only_systemd_knows_keep_their_reservation(live):
    """No file names this variable, and the specifier hides the config's path too."""
    live.put(CONFIG.replace("config", "kubelet"), f"{HEADER}cgroupDriver: systemd\nfailSwapOn: false\n")
    live.put(UNIT, service(f"ExecStart={KUBELET} --config=/var/lib/kubelet/%N.yaml $ARGS"))
    live.systemctl("set-environment", "ARGS=--kube-reserved=cpu=200m,memory=2Gi")
    live.install("--protection=full", "--configure-kubelet")
    live.start()
    assert live.settings()["kubeReserved"] == {"cpu": "200m", "memory": "2Gi", "pid": "3200"}


def test_a_specifier_causes_no_second_restart(live):
    live.put(UNIT, service(f"ExecStart={KUBELET} {OWN} --hostname-override=%H"))
    live.start()
    assert "restarted" in live.install(*RESERVE, "--restart").stdout
    assert live.install(*RESERVE, "--restart").stdout.startswith("Nothing to change.")


def test_settings_that_cannot_be_written_reach_the_kubelet_as_flags(live):
    lay_out(live, "no variable")
    live.install("--protection=full", "--configure-kubelet")
    live.execute("mount", "--bind", "--read-only", "/etc/kubeslice", "/etc/kubeslice")
    live.put(CONFIG, f"{HEADER}cgroupDriver: systemd\nfailSwapOn: false\nkubeReserved: {{memory: 2Gi}}\n")
    live.reboot()
    assert live.settings()["kubeReserved"] == {"memory": "2Gi", "pid": "2160"}


@pytest.mark.parametrize(
    "start", ["/usr/local/bin/start", f"/usr/bin/docker run --privileged image {KUBELET} --config={CONFIG}"]
)
def test_a_kubelet_behind_a_script_or_in_a_container_is_refused_with_its_settings(live, start):
    live.put("/usr/local/bin/start", f"#!/bin/sh\nexec {KUBELET} --config={CONFIG}\n").chmod(0o755)
    live.put(UNIT, service(f"ExecStart={start}"))
    before = live.files()
    assert '{"kubeReserved": {"memory": "600Mi"}}' in live.install(*RESERVE, status=1).stderr
    assert live.files() == before


def test_a_node_that_joins_later_gets_its_amounts_at_the_kubelets_first_start(live):
    config = (live.path / CONFIG[1:]).rename(live.path / "later.yaml")
    lay_out(live, "an empty variable last")
    live.install("--protection=full", "--configure-kubelet", "--restart")
    live.put(CONFIG, config.read_text())
    live.start()
    for_system = memory_for_system(Machine().capacity()) >> 20
    assert live.settings()["kubeReserved"] == {"memory": f"{894 + for_system}Mi", "pid": "2160"}
