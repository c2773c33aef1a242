"""The cgroup driver in each runtime's unit and files."""

import pytest

from kubeslice.kernel.machine import Machine
from kubeslice.kubelet import runtimes
from kubeslice.kubelet.unit_files import UnitFiles

from .distributions import ETC, Root, service

OLD = '[plugins."io.containerd.grpc.v1.cri".containerd'
NEW = "[plugins.'io.containerd.cri.v1.runtime'.containerd"
RUNC = ".runtimes.runc.options]\n"
ON, OFF = "SystemdCgroup = true\n", "SystemdCgroup = false\n"
V2, V3 = "version = 2\n", "version = 3\n"


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path)


def ask(reader, root, *unit_lines):
    root.put(f"{ETC}/runtime.service", service(*unit_lines))
    machine = Machine.at(root.path)
    return reader(machine, UnitFiles(machine).read_service("runtime.service").service)


def verdict(*arguments):
    fault = ask(*arguments)
    return fault and ("off" if fault.is_explicit else "unset")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{V2}{OLD}{RUNC}  SystemdCgroup=true # not false\r\n", None),
        (f"{V2}{OLD}{RUNC}systemdCgroup = true\n", None),
        (f"{V2}{OLD}{RUNC}# {ON}", "unset"),
        (f"{V3}{NEW}{RUNC}{ON}", None),
        (f"{V3}{OLD}{RUNC}{ON}", "off"),
        (f"{OLD}{RUNC}{ON}", "off"),
        (f"[plugins.cri.containerd{RUNC}{ON}", None),
        (f'{V2}{OLD}.runtimes.runc]\noptions = {{ BinaryName = "a#]", SystemdCgroup = true }}\n', None),
        (f"{V2}{OLD}.runtimes]\nrunc.options.{OFF}", "off"),
        (f"{V2}{OLD}.runtimes.runc]\n{ON}", "unset"),
        (f"{V2}{OLD}{RUNC}{OFF}{OLD}.runtimes.nvidia.options]\n{ON}", "off"),
        (
            f'{V2}{OLD}]\ndefault_runtime_name = "crun"\n{OLD}{RUNC}{OFF}{OLD}.runtimes.crun.options]\n{ON}',
            None,
        ),
        (f'{V2}imports = [\n  "conf.d/*.toml",\n]\n{OLD}{RUNC}{OFF}', None),
        (f'{V2}imports = ["/etc/containerd/outer.toml"]\n{OLD}{RUNC}{ON}', "off"),
        ('disabled_plugins = ["zfs", "io.containerd.grpc.v1.cri"]\n', None),
    ],
)
def test_containerd(root, text, expected):
    root.put("/etc/containerd/config.toml", text)
    root.put("/etc/containerd/conf.d/on.toml", f"{OLD}{RUNC}{ON}")
    root.put("/etc/containerd/outer.toml", 'imports = ["../inner.toml", "config.toml"]')
    root.put("/etc/inner.toml", f"{V2}{OLD}{RUNC}{OFF}")
    assert verdict(runtimes.containerd, root) == expected


def test_crio(root):
    manager = '[crio.runtime]\ncgroup_manager = "{}"\n'
    assert verdict(runtimes.crio, root) is None
    assert verdict(runtimes.crio, root, "Environment=CONTAINER_CGROUP_MANAGER=cgroupfs") == "off"
    assert (
        verdict(runtimes.crio, root, "Environment='O=--cgroup-manager cgroupfs'", "ExecStart=/bin/crio $O")
        == "off"
    )
    root.put("/etc/crio/crio.conf", manager.format("cgroupfs"))
    assert "crio.conf: " in ask(runtimes.crio, root).cause
    assert verdict(runtimes.crio, root, "ExecStart=/bin/crio --cgroup-manager=systemd") is None
    root.put("/etc/crio/crio.conf.d/site/10-driver.conf", manager.format("systemd"))
    assert verdict(runtimes.crio, root) is None

    assert ask(runtimes.conmon_slice, root) == "system.slice"
    root.put("/etc/crio/crio.conf.d/20.conf", '[crio.runtime.runtimes.crun]\nmonitor_cgroup = "pod"')
    assert ask(runtimes.conmon_slice, root) == "pod"


def test_docker(root):
    assert verdict(runtimes.docker, root) is None
    assert (
        verdict(runtimes.docker, root, "ExecStart=/bin/dockerd --exec-opt native.cgroupdriver=cgroupfs")
        == "off"
    )
    (root.path / "sys/fs/cgroup/memory").mkdir(parents=True)
    assert verdict(runtimes.docker, root) == "unset"
    for driver, expected in (("cgroupfs", "off"), ("systemd", None)):
        root.put("/etc/docker/daemon.json", f'{{"exec-opts": ["native.cgroupdriver={driver}"]}}')
        assert verdict(runtimes.docker, root) == expected
