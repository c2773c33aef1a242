"""`install` and `uninstall` on a folder, and what `check` makes of their files."""

import pytest

import kubeslice

from ..config.support import write
from ..inputs.distributions import CONFIG, ETC, service
from .support import ENFORCED, config, found, name_row

RECORD = "/etc/kubeslice/input.json"
OWN_SLICE = {f"{ETC}/kubelet.service.d/20-slice.conf": service("Slice=own.slice")}
IN_CONTAINER = {
    f"{ETC}/kubelet.service.d/20-docker.conf": service(
        "ExecStart=", f"ExecStart=/usr/bin/docker run image /usr/bin/kubelet --config={CONFIG}"
    )
}
CASES = [
    ("foreign-file", "error", {f"{ETC}/kubeslice.service": "[Unit]\n"}, {}),
    ("executable-missing", "warning", {}, {"executable": "/opt/kubeslice"}),
    ("executable-unsafe", "error", {}, {"executable": "/tmp/kubeslice"}),
    ("own-slice", "info", OWN_SLICE, {}),
    ("own-slice", "error", OWN_SLICE, {"protect": True}),
    ("kubelet-input-differs", "error", {}, {"flags": ["--max-pods=3"]}),
    ("kubelet-not-configurable", "error", IN_CONTAINER, {"configure_kubelet": True}),
    ("protect-ineffective", "error", config(kubeReserved={}), {"protect": True}),
    ("protect-overridden", "error", config(**ENFORCED), {"protect": True}),
]


async def test_the_node_that_the_cases_start_from_takes_an_installation(folder):
    assert await folder.install() == set()


@pytest.mark.parametrize(("code", "severity", "files", "options"), CASES, ids=name_row)
async def test_install(folder, code, severity, files, options):
    folder.put_all(files)
    assert (code, severity) in await folder.install(**options)


async def test_uninstall_leaves_a_file_that_has_one_of_its_names(folder):
    folder.put(f"{ETC}/kubeslice.service", "[Unit]\n")
    assert await found(kubeslice.uninstall(folder.path)) == {("foreign-file", "warning")}


async def test_a_folder_that_cannot_be_made(folder):
    folder.put("/etc/kubeslice", "")
    assert await folder.install() == {("file-unwritable", "error")}


async def test_a_config_from_the_build_machine(folder, tmp_path):
    outside = write(tmp_path / "outside.yaml", "podPidsLimit: 100\n")
    assert ("input-outside-root", "warning") in await folder.install(outside)


async def test_a_record_that_is_restored_from_its_copy(folder):
    await folder.install()
    folder.put(RECORD, "{")
    assert await folder.install() == {("record-damaged", "warning")}


async def test_an_option_outranks_a_line_of_the_kubelets_config(folder):
    await folder.install(flags=["--kube-reserved=memory=2Gi"], configure_kubelet=True)
    assert ("setting-outranked", "info") in await folder.check()
    folder.put_all(config(kubeReserved={"memory": "3Gi"}))
    assert ("setting-outranked", "warning") in await folder.check()
