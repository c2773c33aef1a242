"""With no arguments, kubeslice finds the input that the node's kubelet gets."""

import os

import pytest

import kubeslice
from kubeslice import InputError

from ..config.support import HEADER
from ..helpers import CAPACITY_FLAG, cli, cli_json, codes
from .distributions import (
    CONFIG,
    DISTRIBUTIONS,
    ETC,
    LIB,
    RESERVED,
    SECRET,
    YAML,
    Root,
    service,
)

KUBEADM, K3S = DISTRIBUTIONS["kubeadm deb"], DISTRIBUTIONS["k3s"]
OVERRIDE = f"{ETC}/kubelet.service.d/override.conf"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.delenv("DBUS_SYSTEM_BUS_ADDRESS", raising=False)
    return Root(tmp_path)


def load(root):
    return kubeslice.load_node_config(root.path)


def said(root, code):
    (finding,) = (finding for finding in load(root).provenance.findings if finding.code == code)
    return finding.message


@pytest.mark.parametrize("state", ["stopped", "running", "without its units"])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_each_distribution_is_found(root, name, state):
    distribution = DISTRIBUTIONS[name]
    root.put_all(distribution.files)
    root.put_all({} if state == "without its units" else distribution.units)
    if state == "running":
        root.run(distribution.command, distribution.unit, distribution.process)
    config = load(root)
    assert (config.kube_reserved, config.system_reserved, config.max_pods) == (RESERVED, {}, 58)
    assert config.provenance.is_complete

    findings = cli_json("check", "--root", root.path, CAPACITY_FLAG)["findings"]
    warnings = {finding["code"] for finding in findings if finding["severity"] != "info"}
    assert warnings - {"checks-left-out"} == {"no-pid-reservation"}  # The folder has no bus.
    printed = [cli("plan", "--root", root.path, option) for option in ("--explain", "--kubelet-config")]
    assert all(result.exit_code == 0 and SECRET not in result.stdout + result.stderr for result in printed)


@pytest.mark.parametrize("name", [name for name in DISTRIBUTIONS if name not in ("k3s", "RKE2")])
def test_a_kubelet_that_was_started_by_hand_wins_over_a_unit(root, name):
    root.put_all(DISTRIBUTIONS[name].files)
    root.put(f"{ETC}/kubelet.service", service("ExecStart=/usr/bin/kubelet --max-pods=1"))
    root.run(DISTRIBUTIONS[name].command, "session-1.scope")
    assert (load(root).kube_reserved, load(root).max_pods) == (RESERVED, 58)


def test_the_unit_as_it_will_next_start_wins_over_the_process_that_it_started(root):
    root.lay_out(KUBEADM)
    root.run("/usr/bin/kubelet --max-pods=1")
    assert load(root).max_pods == 58


@pytest.mark.parametrize("how", [{"uid": 4321}, {"unit": "kubepods.slice/cri-1.scope"}])
def test_a_process_of_a_user_or_a_pod_cannot_supply_the_input(root, how):
    root.lay_out(KUBEADM)
    root.run("kubelet --max-pods=1", **{"unit": "session-1.scope", **how})
    assert load(root).max_pods == 58


def test_a_relative_config_is_found_from_the_working_directory(root):
    root.put("/srv/kubelet.yaml", YAML)
    root.put(
        f"{ETC}/kubelet.service",
        service("WorkingDirectory=/srv", "ExecStart=/bin/kubelet --config kubelet.yaml"),
    )
    assert load(root).max_pods == 58
    root.run("kubelet --config=own.yaml", "session-1.scope")
    root.put("/proc/700/cwd/own.yaml", f"{HEADER}maxPods: 3")
    assert load(root).max_pods == 3


def test_links_in_an_image_lead_from_its_own_root(root):
    root.lay_out(KUBEADM)
    os.rename(f"{root.path}{LIB}/kubelet.service", f"{root.path}{LIB}/node.service")
    root.put(f"{ETC}/node.service.d/pods.conf", service("UnsetEnvironment=KUBELET_EXTRA_ARGS"))
    os.symlink(f"{LIB}/node.service", f"{root.path}{ETC}/kubelet.service")
    assert (load(root).kube_reserved, load(root).max_pods) == (RESERVED, 110)


def test_the_enabled_unit_is_taken_and_a_masked_one_never(root):
    root.lay_out(KUBEADM)
    root.lay_out(K3S)
    assert load(root).fail_swap_on
    root.enable("k3s.service")
    assert not load(root).fail_swap_on
    root.enable("kubelet.service")
    os.symlink("/dev/null", f"{root.path}{ETC}/kubelet.service")
    assert not load(root).fail_swap_on


@pytest.mark.parametrize(
    "command",
    [
        f"/usr/bin/nice -n 5 /usr/bin/kubelet --config {CONFIG} $PODS",
        f"/hyperkube kubelet --config {CONFIG} $PODS",
        f"/bin/bash -ec 'mkdir -p /var/lib/kubelet; exec /usr/bin/kubelet --config {CONFIG} $PODS > /log'",
        f'/bin/sh -c "cd / && kubelet --config={CONFIG} $${{PODS}}"',
    ],
)
def test_wrapper_programs(root, command):
    root.put(CONFIG, YAML)
    root.put("/hyperkube", "\x7fELF")
    root.put(f"{ETC}/kubelet.service", service("Environment=PODS=--max-pods=7", f"ExecStart={command}"))
    assert (load(root).kube_reserved, load(root).max_pods) == (RESERVED, 7)


@pytest.mark.parametrize(
    "command", ["/opt/start-kubelet.sh", "/bin/sh -c '. /flags; kubelet $FLAGS'", "/opt/go"]
)
def test_a_script_hides_the_flags_until_the_kubelet_runs(root, command):
    root.put_all({CONFIG: YAML, "/opt/start-kubelet.sh": "#!/bin/sh\n"})
    root.put(f"{ETC}/kubelet.service", service(f"ExecStart={command}"))
    assert "not all of its flags are known" in said(root, "part-not-read")
    assert load(root).max_pods == 58
    root.run(f"/usr/bin/kubelet --config={CONFIG} --max-pods=9")
    assert (load(root).max_pods, load(root).provenance.findings) == (9, ())


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        (OVERRIDE, service("Environment=KUBELET_EXTRA_ARGS=--pod-max-pids=5"), "an environment file wins"),
        (OVERRIDE, service("Environment=KUBELET_MORE=--pod-max-pids=5"), "does not use $KUBELET_MORE"),
        (OVERRIDE, service("Environment=OTHER=--v=2 --pod-max-pids=5"), "outside the variable's quotes"),
        (OVERRIDE, "Environment=KUBELET_KUBEADM_ARGS=--pod-max-pids=5", "not in the [Service] section"),
        (OVERRIDE, service("ExecStart=/bin/kubelet '--pod-max-pids=5"), "never closed"),
        (
            "/etc/default/kubelet",
            f"export KUBELET_EXTRA_ARGS=--pod-max-pids=5 --a={SECRET}",
            "does not assign",
        ),
        ("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--v=2\n  --pod-max-pids=5", "does not assign"),
        (
            "/etc/default/kubelet",
            "KUBELET_EXTRA_ARGS=--node-labels=it's --pod-max-pids=5",
            "another argument",
        ),
    ],
)
def test_flags_that_never_reach_the_kubelet_do_not_count_and_are_named(root, path, text, cause):
    root.lay_out(KUBEADM)
    place = root.put(path, text)
    message = said(root, "flags-dropped")
    assert message.startswith(f"{place}:")
    assert ("--pod-max-pids" in message, cause in message, SECRET in message) == (True, True, False)
    assert (load(root).pod_pids_limit, load(root).kube_reserved) == (-1, RESERVED)


@pytest.mark.parametrize("absent", [CONFIG, "/etc/sizing.env"])
def test_a_file_that_the_unit_needs_and_lacks_changes_no_limit(root, absent):
    command = f"ExecStart=/usr/bin/kubelet --config={CONFIG} --system-reserved=memory=${{SIZE}}"
    root.put(f"{ETC}/kubelet.service", service("EnvironmentFile=/etc/sizing.env", command))
    root.put_all({CONFIG: YAML, "/etc/sizing.env": "SIZE=2Gi"})
    assert load(root).system_reserved == {"memory": "2Gi"}
    os.remove(f"{root.path}{absent}")
    assert absent in said(root, "input-absent")
    assert not load(root).provenance.is_complete


def test_k3s_adds_its_defaults_and_reads_the_originals_of_its_copies(root):
    root.lay_out(K3S)
    config = load(root)
    assert (config.eviction_hard, config.fail_swap_on) == (
        {"imagefs.available": "5%", "nodefs.available": "5%"},
        False,
    )
    assert codes(config.provenance.findings) == []

    start = "ExecStart=/usr/local/bin/k3s agent -d /data --config /k.yaml --kubelet-arg config=/own.yaml"
    root.put(f"{ETC}/k3s.service", service(f"{start} '--kubelet-arg=pod-max-pids=9'"))
    root.put("/k.yaml", "kubelet-arg: ['eviction-hard+=memory.available<1Gi']")
    root.put("/data/agent/etc/kubelet.conf.d/10-cli-config.conf", f"{HEADER}maxPods: 1\npodsPerCore: 1")
    root.put("/own.yaml", f"{HEADER}maxPods: 2")
    config = load(root)
    assert (config.max_pods, config.pods_per_core, config.pod_pids_limit, config.kube_reserved) == (
        2,
        0,
        9,
        {},
    )
    assert set(config.eviction_hard) == {"memory.available"}

    root.put(
        "/data/agent/kubelet.kubeconfig", ""
    )  # It has started, and wrote no defaults: it is before 1.32.
    assert set(load(root).eviction_hard) == {"memory.available", "imagefs.available", "nodefs.available"}


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("k0s", {f"{ETC}/k0sworker.service": service("ExecStart=/usr/local/bin/k0s worker")}),
        ("k0s", {"/run/k0s/kubelet/config.yaml": YAML}),
        (
            "MicroK8s",
            {
                f"{ETC}/snap.microk8s.daemon-kubelite.service": service(
                    "ExecStart=/usr/bin/snap run microk8s.daemon-kubelite"
                ),
                "/var/snap/microk8s/current/args/kubelet": "--cert-dir=${SNAP_DATA}/certs\n--max-pods=9\n",
            },
        ),
    ],
)
def test_k0s_and_microk8s_are_said_to_run_on_cgroupfs(root, name, files):
    root.put_all(files)
    with pytest.raises(InputError, match=f"{name}'s defaults: cgroupDriver: a kubelet on 'cgroupfs'"):
        load(root)
    # Such a node runs well, so this is no error.
    findings = cli_json("check", "--root", root.path)["findings"]
    assert [found["severity"] for found in findings if found["code"] == "cgroupfs-driver"] == ["warning"]


def test_cgroupfs_in_the_config_is_overruled_by_containerd_2(root):
    root.lay_out(KUBEADM)
    root.put(CONFIG, f"{YAML}cgroupDriver: cgroupfs\n")
    options = '[plugins."{}".containerd.runtimes.runc.options]\nSystemdCgroup = true\n'
    root.put("/etc/containerd/config.toml", "version = 2\n" + options.format("io.containerd.grpc.v1.cri"))
    assert cli("plan", "--root", root.path, CAPACITY_FLAG).exit_code == 2
    root.put("/etc/containerd/config.toml", "version = 3\n" + options.format("io.containerd.cri.v1.runtime"))
    findings = cli_json("plan", "--root", root.path, CAPACITY_FLAG)["findings"]
    assert [finding["code"] for finding in findings] == ["driver-ignored"]


def test_an_image_is_not_held_against_the_build_machines_size(root):
    root.lay_out(KUBEADM)
    root.put(CONFIG, f"{HEADER}kubeReserved: {{memory: 900Ti}}")
    findings = cli_json("plan", "--root", root.path)["findings"]
    assert [finding["code"] for finding in findings] == ["capacity-unknown"]
    assert cli("plan", "--root", root.path, CAPACITY_FLAG).exit_code == 2
    assert "is an image" in cli("status", "--root", root.path, "--interval=0").stderr


@pytest.mark.parametrize("command", ["plan", "check", "status"])
def test_a_root_that_does_not_exist_is_never_read_as_defaults(root, command):
    result = cli(command, "--root", root.path / "typo")
    assert (result.exit_code, "typo is not a folder" in result.stderr) == (2, True)
