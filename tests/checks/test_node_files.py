"""The next boot and the runtime's driver, on a node in a folder."""

from kubeslice import NodeConfig, load_config

from .node import CONFIG, ENFORCED

RUNC = 'version = 2\n[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]\n'
ONESHOT = "[Unit]\nDefaultDependencies=no\n[Service]\nType=oneshot\nExecStart={}\n"


def test_each_gap_in_the_installation_is_closed_by_installing(node):
    def assert_install_clears(code, said):
        (finding,) = node.found(code)
        assert said in finding.message
        assert "`kubeslice install" in finding.fix
        node.install()
        assert not node.found(code)

    assert_install_clears("boot-not-installed", "nothing starts kubeslice.service")
    (node.root / "etc/systemd/system/kubelet.service.d/50-kubeslice.conf").unlink()
    assert_install_clears("boot-not-installed", "is gone for kubelet.service")
    node.put(CONFIG, ENFORCED.replace("podruntime", "other"))
    assert_install_clears(
        "boot-slice-stale", "name podruntime.slice, but the kube-reserved slice is now other"
    )
    node.install("--executable=/old venv/kubeslice")
    assert_install_clears("executable-missing", "runs /old venv/kubeslice")


def test_the_installed_slice_is_not_stale_while_the_config_is_absent(node):
    config = node.put(CONFIG, ENFORCED.replace("podruntime", "other"))
    node.install("--config", CONFIG)
    config.unlink()
    assert node.found("input-absent")
    assert not node.found("boot-slice-stale")


def test_a_masked_boot_unit(node):
    node.install()
    (node.systemd.sandbox.unit_dir / "kubeslice.service").symlink_to("/dev/null")
    node.systemd.systemctl("daemon-reload")
    (finding,) = node.found("boot-not-installed")
    assert "systemctl unmask kubeslice.service" in finding.fix


def test_boot_reads_another_config_than_the_one_checked(node):
    node.install()
    config = NodeConfig(kube_reserved={"memory": "2Gi"})
    (finding,) = node.found("boot-input-differs", config)
    assert "other values for podruntime.slice, kubepods.slice" in finding.message
    node.install("--config=/other.yaml")
    node.put("/other.yaml", "kubeReserved: {memory: 2Gi}\n")
    assert not node.found("boot-input-differs", load_config(node.root / CONFIG[1:], node.root / "other.yaml"))


def test_a_boot_unit_that_failed(node):
    node.install()
    node.systemd.add_file("kubeslice.service", ONESHOT.format("/bin/false"))
    node.systemd.systemctl("start", "kubeslice", check=False)
    (finding,) = node.found("boot-unit-failed")
    assert "systemctl start kubeslice.service" in finding.fix
    node.systemd.add_file("kubeslice.service", ONESHOT.format("/bin/true"))
    node.systemd.systemctl("start", "kubeslice")
    assert not node.found("boot-unit-failed")


def test_a_drop_in_that_takes_a_daemon_elsewhere_is_named(node):
    node.install()
    rival = node.systemd.add_file("kubelet.service.d/override.conf", "[Service]\nSlice=other.slice\n")
    node.systemd.run_service("kubelet.service", "podruntime.slice")
    (finding,) = node.found("daemon-outside-slice")
    assert f"{rival}:2 sets Slice=other.slice: delete that line" in finding.fix


def test_containerd_on_cgroupfs_by_its_config_and_by_its_containers(node):
    node.systemd.add_file("containerd.service", ONESHOT.format("/bin/true --config=/etc/own.toml"))
    assert [finding.severity for finding in node.found("runtime-cgroupfs")] == ["warning"]
    file = node.put("/etc/own.toml", f"{RUNC}SystemdCgroup = false\n")
    (finding,) = node.found("runtime-cgroupfs")
    assert (finding.severity, finding.message.partition(": ")[0]) == ("error", str(file))
    file.write_text(f"{RUNC}SystemdCgroup = true\n")
    assert not node.found("runtime-cgroupfs")

    node.put("/sys/fs/cgroup/init.scope/cgroup.procs", str(node.systemd.sandbox.pid))
    stray = node.root / "sys/fs/cgroup/kubepods-podabc.slice:cri-containerd:123"
    stray.mkdir()
    assert stray.name in node.found("runtime-cgroupfs")[0].message
    stray.rmdir()
    assert not node.found("runtime-cgroupfs")

    for damaged in (b"\0" * 9, b"]]} = = {[,\n"):
        file.write_bytes(damaged)
        assert any("the driver of containerd" in finding.message for finding in node.found("checks-left-out"))
