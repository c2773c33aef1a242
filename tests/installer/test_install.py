"""`install` and `uninstall` on an image's folder."""

import asyncio
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

import kubeslice
from kubeslice.boot.trust import danger_of
from kubeslice.config.arguments import Inputs
from kubeslice.inputs.discovery import discover
from kubeslice.inputs.node_state import NodeState
from kubeslice.kernel.machine import Machine

from ..helpers import cli, cli_json
from ..inputs.distributions import DISTRIBUTIONS, Root

CONFIG = "/var/lib/kubelet/config.yaml"
UNITS = "etc/systemd/system"
NESTED = "kubeReserved: {memory: 1Gi}\nkubeReservedCgroup: /kube.slice/kube-reserved.slice\n"
DAEMONS = ["containerd", "crio", "docker", "kubelet"]


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "image"
    put(root, CONFIG, NESTED)
    put(root, "/usr/bin/kubeslice", "")
    return root


def put(root, path, text):
    place = root / path.lstrip("/")
    place.parent.mkdir(parents=True, exist_ok=True)
    place.write_text(text)
    return place


def install(root, *arguments):
    return cli_json("install", "--root", root, "--executable=/usr/bin/kubeslice", *arguments)


def snapshot(root):
    return {
        str(path.relative_to(root)): (path.lstat().st_ino, path.lstat().st_mtime_ns)
        for path in root.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def record(root):
    return json.loads((root / "etc/kubeslice/input.json").read_text())


def drop_in(root, service):
    return root / UNITS / f"{service}.service.d/50-kubeslice.conf"


def codes(report):
    return [finding["code"] for finding in report["findings"]]


def test_a_later_run_on_an_image_keeps_its_executable(root):
    install(root, "--config", CONFIG)
    assert not cli_json("install", "--root", root)["changed"]


def test_an_absolute_link_in_an_image_leads_from_the_images_root(root):
    (root / "etc").mkdir()
    (root / "etc/kubernetes").symlink_to("/var/lib/../lib/kubelet")
    (root / "etc/kubelet.yaml").symlink_to("kubernetes/config.yaml")
    assert codes(install(root, "--config", "/etc/kubelet.yaml")) == []
    assert "Slice=kube-reserved.slice" in drop_in(root, "kubelet").read_text()
    assert record(root)["files"] == ["/etc/kubelet.yaml"]


def test_a_pipe_is_not_recorded_for_boot(root):
    result = cli("install", "--root", root, "--config", "/dev/fd/63")
    assert (result.exit_code, "a pipe cannot be read again" in result.stderr) == (2, True)


def test_it_writes_and_enables_the_units_for_the_configs_slice(root):
    report = install(root, "--config", CONFIG, "--service=iscsid")

    assert (report["changed"], report["findings"], report["restarts_due"]) == (True, [], [])
    assert (
        "\nExecStart=/usr/bin/kubeslice apply --keep-going\n"
        in (root / UNITS / "kubeslice.service").read_text()
    )
    assert (
        os.readlink(root / UNITS / "multi-user.target.wants/kubeslice.service")
        == f"/{UNITS}/kubeslice.service"
    )
    for service in [*DAEMONS, "iscsid"]:
        assert "\nSlice=kube-reserved.slice\n" in drop_in(root, service).read_text()
    assert not list(root.rglob("*.timer"))


def test_a_second_run_and_a_dry_run_touch_nothing(root):
    before = snapshot(root)
    planned = install(root, "--timer", "--dry-run")
    assert snapshot(root) == before
    assert install(root, "--timer")["changes"] == planned["changes"]

    installed = snapshot(root)
    assert install(root, "--timer")["changed"] is False
    assert cli_json("uninstall", "--root", root, "--dry-run")["changed"] is True
    assert snapshot(root) == installed


def test_uninstall_leaves_the_image_as_it_was(root):
    put(root, f"{UNITS}/kubelet.service.d/10-kubeadm.conf", "[Service]\n")
    before = snapshot(root)
    install(root, "--timer", "--service=ceph-osd@")

    assert cli_json("uninstall", "--root", root)["changed"] is True
    assert snapshot(root) == before
    assert os.listdir(root / UNITS) == ["kubelet.service.d"]
    assert cli_json("uninstall", "--root", root)["changed"] is False


@pytest.mark.parametrize("typed", [CONFIG, "{root}" + CONFIG, "image" + CONFIG])
def test_the_root_is_in_nothing_that_it_writes(root, typed, monkeypatch):
    monkeypatch.chdir(root.parent)
    executable = f"--executable={root}/usr/bin/kubeslice"
    report = cli_json("install", "--root=image", "--config", typed.format(root=root), executable)

    assert report["files"] == [f"{root}{CONFIG}"]
    assert record(root)["files"] == [CONFIG]
    assert not [path for path in root.rglob("*") if path.is_file() and str(root) in path.read_text()]


def test_boot_reads_the_files_anew_with_the_flags_given(root):
    flags = ["--eviction-hard=memory.available<5%", "--protect", "--capacity=cpu=2"]
    install(root, "--config", CONFIG, "--config-dir=/etc/kubelet.d", *flags)
    (root / "etc/kubelet.d").mkdir()

    assert discover(Inputs(), NodeState(Machine.at(root))).options == Inputs(
        files=(f"{root}{CONFIG}",),
        config_dir=f"{root}/etc/kubelet.d",
        flags=(("eviction-hard", "memory.available<5%"),),
        capacity={"cpu": "2"},
        protect="full",
        adds_to_kubelet=True,
        daemons_kind="kube",
    )


def test_a_config_that_does_not_exist_yet_is_recorded(root):
    report = install(root, "--config=/var/lib/kubelet/later.yaml")
    assert codes(report) == ["input-absent"]
    assert record(root)["files"] == ["/var/lib/kubelet/later.yaml"]
    assert "\nSlice=kube-reserved.slice\n" in drop_in(root, "kubelet").read_text()


def test_a_config_outside_the_image_is_read_with_a_warning(root, tmp_path):
    outside = put(tmp_path, "kubelet.yaml", "kubeReservedCgroup: /other.slice\n")
    assert codes(install(root, "--config", outside)) == ["input-outside-root"]
    assert "\nSlice=other.slice\n" in drop_in(root, "kubelet").read_text()

    put(root, str(outside), outside.read_text())
    assert codes(install(root, "--config", outside)) == []


def test_an_image_is_not_held_against_the_build_machines_capacity(root):
    put(root, CONFIG, 'kubeReserved: {cpu: "9000", memory: 900Ti}\nreservedSystemCPUs: "5000"\n')
    assert install(root, "--config", CONFIG, "--preset=gke")["changed"] is True


def test_it_adds_to_the_installation_and_with_replace_starts_afresh(root):
    (root / CONFIG[1:]).unlink()
    install(root, "--config=/first.yaml", "--max-pods=50", "--service=iscsid", "--timer")
    put(root, "/first.yaml", "kubeReservedCgroup: /moved.slice\n")
    put(root, "/second.yaml", "maxPods: 60\n")

    report = install(root, "--pod-max-pids=9", "--config=/second.yaml")
    assert {change["action"] for change in report["changes"]} == {"update"}
    assert record(root)["files"] == ["/first.yaml", "/second.yaml"]
    assert record(root)["flags"] == [["pod-max-pids", "9"]]
    assert "\nSlice=moved.slice\n" in drop_in(root, "iscsid").read_text()

    report = install(root, "--config=/first.yaml", "--replace")
    assert {"name": "--service", "old": "iscsid.service", "new": None, "origin": ""} in report["settings"]
    assert record(root)["flags"] == []
    assert not drop_in(root, "iscsid").parent.exists()
    assert not list(root.rglob("kubeslice-check*"))


def test_it_warns_of_a_kubelet_cgroup_that_the_move_makes_wrong(root):
    assert "daemon-moved" in codes(install(root, "--kubelet-cgroups=/system.slice/kubelet.service"))


def test_the_default_executable_is_this_kubeslice(root):
    report = cli_json("install", "--root", root)
    (start,) = (
        line for line in (root / UNITS / "kubeslice.service").read_text().split("\n") if "Exec" in line
    )
    command = start.removeprefix("ExecStart=").replace("apply --keep-going", "--version")
    if danger_of(sys.prefix, Machine()):  # The clone is in a temporary folder, or in a user's home.
        assert command == "/usr/local/bin/kubeslice --version"
    else:
        assert subprocess.check_output(command, shell=True, text=True).startswith("kubeslice")
    assert codes(report) == ["executable-missing"]


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_a_unit_with_an_unclosed_quote_is_replaced_or_deleted(root, command):
    cli_json("install", "--root", root, "--timer")
    units = [root / UNITS / name for name in ("kubeslice.service", "kubeslice-check.service")]
    for unit in units:
        unit.write_text(unit.read_text().replace("ExecStart=", 'ExecStart="'))
    cli_json(command, "--root", root)
    assert [unit for unit in units if unit.exists() and 'ExecStart="' in unit.read_text()] == []


@pytest.mark.parametrize(
    ("argument", "said"),
    [
        ("--kube-reserved=memory=1GB", "kubeReserved.memory"),
        ("--capacity=memory=lots", "capacity memory"),
        ("--config=-", "standard input"),
        ("--service=../../passwd", "--service"),
        ("--service=a\nExecStart=/bin/b", "--service"),
        ("--service=docker.socket", "--service"),
        ("--service=kubeslice", "--service"),
        ("--service=", "--service"),
        ("--executable=/opt/a\nb/kubeslice", "a unit cannot name"),
        ('--executable=/opt/"$a/kubeslice', "a unit cannot name"),
    ],
)
def test_bad_input_writes_nothing(root, argument, said):
    result = cli("install", "--root", root, argument)
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr
    assert not (root / "etc").exists()


def test_an_empty_root_is_not_taken_for_this_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={tmp_path}/no-bus")
    result = cli("install", "--dry-run", "--root=")
    assert result.exit_code == 2
    assert "--root" in result.stderr


@pytest.mark.parametrize(
    "path",
    [
        f"{UNITS}/kubeslice.service",
        f"{UNITS}/kubelet.service.d/50-kubeslice.conf",
        "etc/kubeslice/input.json",
    ],
)
def test_someone_elses_file_is_neither_replaced_nor_deleted(root, path):
    put(root, path, "# mine\n")
    before = snapshot(root)

    result = cli("install", "--root", root, "--config", CONFIG)
    assert result.exit_code == 1
    assert f"{root}/{path} is in the way" in result.stderr
    assert codes(cli_json("uninstall", "--root", root)) == ["foreign-file"]
    assert snapshot(root) == before


def test_a_masked_unit_and_its_link_stay(root):
    install(root)
    unit = root / UNITS / "kubeslice.service"
    unit.unlink()
    unit.symlink_to(os.devnull)

    assert cli("install", "--root", root).exit_code == 1
    cli_json("uninstall", "--root", root)
    assert os.readlink(unit) == os.devnull
    assert (root / UNITS / "multi-user.target.wants/kubeslice.service").is_symlink()


@pytest.mark.parametrize("linked", ["etc", "etc/systemd", UNITS, "etc/kubeslice"])
def test_an_absolute_link_leads_into_the_image_and_not_to_this_machines_installation(root, tmp_path, linked):
    outside = tmp_path / "outside"
    outside.mkdir()
    install(outside, "--timer")
    before, target = snapshot(outside), outside / linked
    (root / linked).parent.mkdir(parents=True, exist_ok=True)
    (root / linked).symlink_to(target)

    assert not cli_json("uninstall", "--root", root)["changes"]
    changes = cli_json("install", "--root", root)["changes"]
    assert {change["action"] for change in changes} == {"create"}
    assert os.listdir(root / target.relative_to("/")) != []
    assert not cli_json("install", "--root", root)["changes"]
    assert len(cli_json("uninstall", "--root", root)["changes"]) == len(changes)
    assert snapshot(outside) == before


def test_a_write_that_fails_changes_no_file(root):
    install(root)
    before = snapshot(root)

    def only_the_record_fits():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400, 400))

    command = [
        sys.executable,
        "-B",
        "-m",
        "kubeslice",
        "install",
        f"--root={root}",
        "--pod-max-pids=5",
        "--executable=/usr/bin/other",
        "--timer",
    ]
    result = subprocess.run(command, preexec_fn=only_the_record_fits, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"cannot write {root}/var/lib/kubeslice/input.json" in result.stderr
    assert snapshot(root) == before


def test_anyone_may_read_what_it_writes_whatever_the_umask(root):
    earlier = os.umask(0o077)
    try:
        install(root)
    finally:
        os.umask(earlier)
    modes = {path.stat().st_mode & 0o777 for path in (root / "etc").rglob("*") if not path.is_symlink()}
    assert modes == {0o755, 0o644}


def test_systemd_accepts_every_unit_and_finds_no_cycle(tmp_path):
    put(tmp_path, "opt/100% odd/kubeslice", "").chmod(0o755)
    program = "--executable=/opt/100% odd/kubeslice"
    cli_json("install", "--root", tmp_path / "image", "--timer", "--service=early", program)
    folder = tmp_path / "image" / UNITS
    for name in DAEMONS:
        put(folder, f"{name}.service", "[Service]\nExecStart=/bin/true\n")
    early = "[Unit]\nDefaultDependencies=no\nBefore=sysinit.target\n[Service]\nExecStart=/bin/true\n"
    put(folder, "early.service", early)
    (folder / "sysinit.target.wants").mkdir()
    (folder / "sysinit.target.wants/early.service").symlink_to("../early.service")

    files = [path for path in folder.iterdir() if path.is_file()]
    verify = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /opt && systemd-analyze verify "$@"']
    result = subprocess.run([*verify, tmp_path / "opt", *files], capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr, len(files)) == (0, "", 8)


def test_the_shipped_files_are_what_it_writes(root):
    install(root, "--timer", "--kube-reserved-cgroup=/podruntime.slice")
    shipped = list((Path(__file__).parents[2] / "units").iterdir())
    assert len(shipped) == 4
    for source in shipped:
        written = next(path for path in (root / UNITS).rglob(source.name) if not path.is_symlink())
        assert written.read_text().partition("\n")[2].replace("/usr/bin/", "") == source.read_text()


def test_help_loads_no_bus_library():
    script = "import sys, kubeslice.cli.check, kubeslice.cli.install; print(*sys.modules)"
    assert "dbus" not in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_a_bare_install_reads_the_drop_ins_that_it_discovers(root):
    put(root, "/var/lib/kubelet/kubeadm-flags.env", 'KUBELET_KUBEADM_ARGS="--config-dir=/etc/kubelet.d"')
    header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
    put(root, "/etc/kubelet.d/10-slice.conf", f"{header}kubeReservedCgroup: /daemons.slice\n")
    assert codes(install(root)) == []
    assert "\nSlice=daemons.slice\n" in drop_in(root, "kubelet").read_text()


async def test_the_library_installs_what_the_command_does_and_records_no_secret(root):
    put(
        root,
        "/etc/systemd/system/kubelet.service",
        f"[Service]\nExecStart=/usr/bin/kubelet --config={CONFIG}\n",
    )
    await asyncio.to_thread(
        install, root, "--config", CONFIG, "--max-pods=9", "--preset=eks", "--timer", "--configure-kubelet"
    )
    flags = ["--max-pods", "9", "--token=secret"]
    report = await kubeslice.install(
        CONFIG, flags=flags, preset="eks", timer=True, executable="/usr/bin/kubeslice", root=root
    )
    assert (report.changed, f"{root}{CONFIG}" in report.files) == (False, True)
    assert ("/etc/kubeslice/input.json", "delete") in (await kubeslice.uninstall(root)).changes


@pytest.mark.parametrize(
    ("paths", "options", "said"),
    [
        ([], {"services": "iscsid"}, "services is a string"),
        ([], {"flags": ["--dry-run"]}, "keyword argument"),
        ([], {"preset": "gce"}, "write gke"),
        ([kubeslice.NodeConfig()], {}, "to_kubelet_yaml"),
    ],
)
async def test_a_wrong_argument_writes_nothing(root, paths, options, said):
    with pytest.raises(kubeslice.InputError, match=said):
        await kubeslice.install(*paths, root=root, **options)
    assert not (root / "etc").exists()


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_the_drafts_of_a_killed_install_go_at_the_next_run(root, command):
    script = """if True:
        import os, sys
        from kubeslice.cli import main
        sys.addaudithook(lambda event, at: event == "os.rename" and "/image/" in str(at) and os._exit(9))
        main()"""
    killed = subprocess.run(
        [sys.executable, "-c", script, "install", f"--root={root}", "--timer", "--service=a"]
    )
    assert (killed.returncode, len(list(root.rglob(".*")))) == (9, 12)
    cli_json(command, "--root", root)
    assert list(root.rglob(".*")) == []
    assert not (root / UNITS / "a.service.d").exists()


def test_uninstall_leaves_the_empty_folders_that_were_there_before(root):
    (root / UNITS / "containerd.service.d").mkdir(parents=True)
    (root / UNITS / "multi-user.target.wants").mkdir()
    (root / UNITS / "docker.service.d").symlink_to("containerd.service.d")
    before = set((root / "etc").rglob("*"))
    install(root)
    cli_json("uninstall", "--root", root)
    assert set((root / "etc").rglob("*")) == before


@pytest.mark.parametrize(("name", "is_moved"), [("k3s", True), ("RKE2", False)])
def test_the_unit_that_holds_the_kubelet_is_served(tmp_path, name, is_moved):
    distribution = DISTRIBUTIONS[name]
    Root(tmp_path).lay_out(distribution)
    notes = [finding["message"] for finding in install(tmp_path)["findings"]]
    lines = drop_in(tmp_path, distribution.unit.removesuffix(".service")).read_text().splitlines()
    assert {"Wants=kubeslice.service", "After=kubeslice.service"} < set(lines)
    assert ("Slice=podruntime.slice" in lines) == is_moved
    assert any("is not moved" in note for note in notes) != is_moved
    assert not install(tmp_path, "--service", distribution.unit)["changed"]
    cli_json("uninstall", "--root", tmp_path)
    assert not list(tmp_path.rglob("*kubeslice*"))


@pytest.mark.parametrize(("version", "is_set"), [("257", True), ("258.1-2.fc43", False)])
def test_cpu_accounting_is_left_out_where_systemd_warns_of_it(root, version, is_set):
    put(root, f"/usr/lib/x86_64-linux-gnu/systemd/libsystemd-shared-{version}.so", "")
    install(root)
    assert ("CPUAccounting=yes" in drop_in(root, "kubelet").read_text()) == is_set


def test_an_ignored_key_is_recorded_for_boot(root):
    put(root, CONFIG, f"{NESTED}podPidsLimits: 5")
    assert "--ignore-key=podPidsLimits" in cli("install", "--root", root).stderr
    install(root, "--ignore-key=podPidsLimits")
    assert kubeslice.load_node_config(root).kube_reserved == {"memory": "1Gi"}


def test_the_textfile_is_kept_by_a_bare_install_and_deleted_with_the_timer(root):
    file, unit = "/var/lib/node exporter/100%.prom", root / UNITS / "kubeslice-check.service"
    install(root, f"--textfile={file}")
    assert 'check --textfile "/var/lib/node exporter/100%%.prom"\n' in unit.read_text()
    assert "ExecStart=-/usr/bin/kubeslice sample\n" in unit.read_text()
    metrics = put(root, file, "# HELP kubeslice_findings\n")
    assert install(root, "--timer")["changes"] == []
    assert {"path": file, "action": "delete"} in cli_json("uninstall", "--root", root)["changes"]
    assert (metrics.exists(), metrics.parent.exists()) == (False, True)


def test_another_programs_metrics_are_never_deleted(root):
    metrics = put(root, "/var/lib/theirs.prom", "# HELP apt_upgrades\n")
    before = snapshot(root)
    result = cli("install", "--root", root, "--textfile=/var/lib/theirs.prom")
    assert (result.exit_code, snapshot(root)) == (1, before)
    assert "another program's metrics" in result.stderr

    install(root, "--textfile=/var/lib/later.prom")
    later = metrics.rename(root / "var/lib/later.prom")
    cli_json("uninstall", "--root", root)
    assert later.exists()


@pytest.mark.parametrize("file", ["/etc/passwd", "", "/a\nExecStart=/b.prom", "/$HOME.prom"])
def test_a_textfile_that_a_unit_or_the_collector_would_misread_is_refused(root, file):
    before = snapshot(root)
    assert cli("install", "--root", root, f"--textfile={file}").exit_code == 2
    assert snapshot(root) == before


@pytest.mark.parametrize("text", ["", "# Read nothing\n# HELP kubeslice_check_findings\n"])
def test_a_textfile_that_check_would_replace_is_accepted(root, text):
    (root / "k.prom").write_text(text)
    install(root, "--textfile=/k.prom")


def test_a_program_in_the_place_of_the_copy_stays(root):
    program = root / "var/lib/kubeslice/kubeslice.pyz"
    program.parent.mkdir(parents=True)
    program.write_text("#!/bin/sh\n")
    cli_json("install", "--root", root, "--executable=/var/lib/kubeslice/kubeslice.pyz")
    assert program.read_text() == "#!/bin/sh\n"
