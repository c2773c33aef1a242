"""`stop=True` against services, which systemd restarts and keeps as failed units."""

import pytest

import kubeslice

from ..helpers import burstable, eventually, planned

RESTARTING = "Restart=always\nRestartSec=0"


def loaded(systemd, pattern):
    return systemd.systemctl("list-units", "--all", "--plain", "--no-legend", pattern).split()


@pytest.mark.parametrize("how", ["one by one", "as orphans"])
async def test_services_that_restart_are_stopped(systemd, node, how):
    for number in range(8):
        pod = await node.ensure_pod(burstable(str(number)))
        systemd.run_service(f"app{number}.service", pod.unit, settings=RESTARTING)
    if how == "one by one":
        for number in range(8):
            await node.remove_pod(str(number), stop=True, grace_seconds=60)
    else:
        report = await node.sync_pods([], prune=True, stop=True, allow_empty=True, grace_seconds=60)
        assert (report.failures, report.orphans) == ((), ())
    systemd.assert_matches(planned())


async def test_a_service_gets_one_signal_and_no_restart_while_a_sibling_takes_its_time(
    systemd, node, tmp_path
):
    pod, log = await node.ensure_pod(burstable("a")), tmp_path / "log"
    log.touch()
    for name, on_term in (("quick", "exit"), ("slow", f"echo term >> {log}")):
        script = tmp_path / name
        script.write_text(f"trap '{on_term}' TERM; echo {name} >> {log}; while :; do sleep 0.01; done")
        systemd.run_service(f"{name}.service", pod.unit, f"/bin/sh {script}", RESTARTING)
    await eventually(lambda: len(log.read_text().split()) == 2)
    await node.remove_pod("a", stop=True, grace_seconds=0.5)
    assert sorted(log.read_text().split()) == ["quick", "slow", "term"]
    assert loaded(systemd, "slow.service") == loaded(systemd, pod.unit) == []


async def test_a_service_that_waits_to_restart_occupies_its_pod(systemd, node):
    pod = await node.ensure_pod(burstable("a"))
    systemd.run_service("app.service", pod.unit, "/bin/true", "Restart=always\nRestartSec=600")
    await eventually(lambda: systemd.get_unit("app.service", "SubState") == b"auto-restart")
    with pytest.raises(kubeslice.RefusedError, match="app.service"):
        await node.remove_pod("a")
    await node.remove_pod("a", stop=True)
    systemd.assert_matches(planned())


async def test_a_service_that_had_failed_goes_with_its_pod(systemd, node):
    pod = await node.ensure_pod(burstable("a"))
    systemd.run_service("app.service", pod.unit, "/bin/false")
    await eventually(lambda: systemd.get_unit("app.service", "ActiveState") == b"failed")
    await node.remove_pod("a")
    assert loaded(systemd, "app.service") == loaded(systemd, pod.unit) == []
