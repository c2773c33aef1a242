import asyncio

import pytest

import kubeslice
from kubeslice import NodeConfig
from kubeslice.host.host import Host

from ..helpers import CAPACITY, MI, burstable, codes, eventually, guaranteed, is_running, manifest, planned

TIER = "kubepods-burstable.slice"


def unit(uid):
    return f"kubepods-burstable-pod{uid}.slice"


def connect(config=None):
    return kubeslice.connect(config or NodeConfig(), capacity=CAPACITY)


async def test_ensure_pod_returns_the_kubelets_cgroup_parent(systemd, node):
    pod = await node.ensure_pod(burstable("a-1", cpu="300m"))
    assert pod.cgroup_parent == "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_1.slice"
    assert str(systemd.cgroup(pod.unit)).endswith(pod.cgroup_parent)
    assert (
        systemd.get_unit(pod.unit, "Description")
        == b"kubeslice v1 pod default/pod-a-1 cpu=300m memory=67108864"
    )
    assert await node.list_pods() == [pod]
    systemd.assert_matches(planned(pods=[burstable("a-1", cpu="300m")]))


async def test_ensure_pod_makes_the_tree_that_it_needs(systemd):
    config = NodeConfig(cgroup_root="/agent")
    async with connect(config) as node:
        await node.ensure_pod(guaranteed("g"))
    systemd.assert_matches(planned(config, [guaranteed("g")]), without=["podruntime.slice"])


async def test_the_tier_grows_before_the_pod_and_shrinks_after_it(node, traffic):
    for _ in range(2):
        await node.ensure_pod(burstable("a", cpu="1"))
    for _ in range(2):
        await node.remove_pod("a")
    assert traffic.writes == [
        ("SetUnitProperties", TIER),
        ("StartTransientUnit", unit("a")),
        ("StopUnit", unit("a")),
        ("SetUnitProperties", TIER),
    ]


async def test_a_burst_costs_one_tier_update(systemd, node, traffic):
    pods = [burstable(str(number)) for number in range(50)]
    await asyncio.gather(*map(node.ensure_pod, pods + pods))
    assert traffic.writes.count(("SetUnitProperties", TIER)) == 1
    assert len(traffic.writes) == 51
    systemd.assert_matches(planned(pods=pods))


async def test_calls_for_one_pod_keep_their_order(systemd, node):
    last = burstable("a", cpu="3")
    await asyncio.gather(node.ensure_pod(guaranteed("a")), node.remove_pod("a"), node.ensure_pod(last))
    systemd.assert_matches(planned(pods=[last]))


async def test_lists_keep_their_place_among_calls_for_one_pod(systemd, node):
    small, large = burstable("a"), burstable("a", memory_limit="1Gi")
    await asyncio.gather(node.ensure_pod(small), node.sync_pods([large]))
    systemd.assert_matches(planned(pods=[large]))
    await asyncio.gather(node.remove_pod("a"), node.apply(pods=[small]))
    systemd.assert_matches(planned(pods=[small]))
    await asyncio.gather(
        node.ensure_pod(burstable("earlier")),
        node.sync_pods([small], prune=True),
        node.ensure_pod(large),
        node.ensure_pod(burstable("later")),
    )
    systemd.assert_matches(planned(pods=[large, burstable("later")]))


async def test_a_list_that_waited_for_its_orphans_does_not_undo_a_later_one(systemd, node):
    await node.sync_pods([burstable("a"), burstable("orphan")])
    systemd.attach(unit("orphan"), "trap '' TERM; exec sleep 600")
    later = [burstable("a", memory_limit="1Gi"), burstable("c")]
    await asyncio.gather(
        node.sync_pods([burstable("a")], prune=True, stop=True, grace_seconds=0.2), node.sync_pods(later)
    )
    systemd.assert_matches(planned(pods=later))


async def test_a_cancelled_caller_does_not_fail_the_others(systemd, node, traffic):
    pods = [burstable(uid) for uid in "abc"]
    first, *others = (asyncio.ensure_future(node.ensure_pod(pod)) for pod in pods)
    traffic.before_write(2, first.cancel)
    await asyncio.gather(*others)
    assert first.cancelled()
    systemd.assert_matches(planned(pods=pods))


async def test_a_resize_raises_first_and_lowers_later(systemd, node):
    before, after = burstable("a", "2", "64Mi", "128Mi"), burstable("a", "500m", "64Mi", "256Mi")
    await node.ensure_pod(before)
    await node.ensure_pod(after, raise_only=True)
    await node.apply(pods=[after])  # a reconcile in between must not lower it either
    assert systemd.limits(unit("a")) == {"CPUWeight": 79, "MemoryMax": 256 * MI}
    assert systemd.limits(TIER) == {"CPUWeight": 79}
    await node.ensure_pod(after)
    systemd.assert_matches(planned(pods=[after]))


async def test_the_first_half_of_a_resize_adds_no_limit_where_there_was_none(systemd, node):
    await node.ensure_pod(manifest("a", {"cpu": "1"}))
    await node.ensure_pod(manifest("a", {"cpu": "1"}, {"cpu": "2", "memory": "1Gi"}), raise_only=True)
    assert systemd.limits(unit("a")) == {"CPUWeight": 39}


async def test_a_change_of_class_is_refused(systemd, node):
    await node.ensure_pod(burstable("a"))
    with pytest.raises(
        kubeslice.RefusedError, match="it is Burstable, and a resize cannot make it Guaranteed"
    ):
        await node.ensure_pod(guaranteed("a"))
    systemd.assert_matches(planned(pods=[burstable("a")]))


async def test_qos_reserved_and_tiered_reservation_follow_the_pods(systemd):
    gates = {"QOSReserved": True, "MemoryQoS": True}
    config = NodeConfig(
        qos_reserved={"memory": "50%"}, memory_reservation_policy="TieredReservation", feature_gates=gates
    )
    async with connect(config) as node:
        await node.ensure_pod(guaranteed("g", memory="2Gi"))
        await node.ensure_pod(burstable("b", memory="1Gi", memory_limit="2Gi"))
        assert systemd.limits("kubepods-besteffort.slice")["MemoryMax"] == 14848 * MI
        assert systemd.limits("kubepods.slice")["MemoryMin"] == 3072 * MI
        await node.remove_pod("g")
        assert systemd.limits(TIER) == {"CPUWeight": 4, "MemoryLow": 1024 * MI, "MemoryMax": 16384 * MI}


async def test_orphans_are_reported_and_pruned_only_on_request(systemd, node):
    await node.sync_pods([burstable(uid, cpu="1") for uid in ("kept", "idle", "busy")])
    process = systemd.attach(unit("busy"))
    pods = [burstable("kept", cpu="1")]

    report = await node.sync_pods(pods)
    assert {pod.uid for pod in report.orphans} == {"idle", "busy"}
    systemd.assert_matches(planned(pods=pods), besides=[unit("idle"), unit("busy")])

    report = await node.sync_pods(pods, prune=True)
    assert [pod.uid for pod in report.orphans] == [failure.subject for failure in report.failures] == ["busy"]
    assert f"{process.pid} (sleep 600)" in report.failures[0].message

    assert not (await node.sync_pods(pods, prune=True, stop=True)).orphans
    assert process.wait() == -15
    systemd.assert_matches(planned(pods=pods))


async def test_pruning_against_an_empty_list_needs_consent(systemd, node):
    await node.ensure_pod(burstable("a"))
    with pytest.raises(kubeslice.InputError, match="allow_empty"):
        await node.sync_pods([], prune=True)
    assert unit("a") in systemd.slices()
    await node.sync_pods([], prune=True, allow_empty=True)
    systemd.assert_matches(planned())


async def test_a_pod_whose_manifest_went_bad_is_not_pruned(systemd, node):
    await node.sync_pods([burstable("a"), burstable("b")])
    assert not (await node.sync_pods([burstable("a", memory="1GB"), burstable("b")], prune=True)).orphans
    assert "prune-skipped" in codes((await node.sync_pods(["junk", burstable("b")], prune=True)).findings)
    systemd.assert_matches(planned(pods=[burstable("a"), burstable("b")]))


async def test_an_occupied_slice_is_removed_only_when_told_to_stop_it(systemd, node):
    await node.ensure_pod(burstable("a"))
    stubborn = systemd.attach(unit("a"), "trap '' TERM; exec sleep 600")
    service = systemd.run_service("app.service", unit("a"))
    with pytest.raises(kubeslice.RefusedError, match=str(stubborn.pid)):
        await node.remove_pod("a")
    await node.remove_pod("a", stop=True, grace_seconds=0.1)
    assert stubborn.wait() == -9
    assert not is_running(service)
    systemd.assert_matches(planned())


async def test_a_pod_that_is_ensured_while_it_is_being_stopped_comes_back(systemd, node):
    await node.ensure_pod(burstable("a"))
    systemd.attach(unit("a"), "trap '' TERM; exec sleep 600")
    await asyncio.gather(node.remove_pod("a", stop=True, grace_seconds=0.1), node.ensure_pod(burstable("a")))
    systemd.assert_matches(planned(pods=[burstable("a")]))


async def test_stopping_orphans_holds_up_no_other_pod_and_spares_new_ones(systemd, node, traffic):
    await node.sync_pods([burstable("kept"), burstable("stubborn")])
    process = systemd.attach(unit("stubborn"), "trap '' TERM; exec sleep 600")
    pruning = asyncio.ensure_future(
        node.sync_pods([burstable("kept")], prune=True, stop=True, grace_seconds=600)
    )
    await eventually(lambda: ("KillUnit", unit("stubborn")) in traffic.writes)
    await asyncio.wait_for(node.ensure_pod(burstable("new")), 60)
    process.kill()
    assert not (await pruning).failures
    systemd.assert_matches(planned(pods=[burstable("kept"), burstable("new")]))


async def test_slices_that_a_container_brought_back_bare_get_their_limits_again(systemd, node):
    pods = [burstable("a")]
    await node.sync_pods(pods)
    systemd.systemctl("stop", "kubepods.slice")
    systemd.systemctl("start", unit("a"), "kubepods-besteffort.slice")
    assert systemd.limits("kubepods.slice") == systemd.limits(unit("a")) == {}
    await node.ensure_pod(pods[0])
    systemd.assert_matches(planned(pods=pods))


async def test_a_stopped_pod_that_a_process_holds_no_longer_counts(systemd, node):
    await node.sync_pods([burstable("a", cpu="2")])
    systemd.attach(unit("a"))
    systemd.systemctl("stop", unit("a"))
    async with connect() as restarted:
        await restarted.ensure_pod(burstable("b"))
    systemd.assert_matches(planned(pods=[burstable("b")]))


async def test_a_limit_that_cannot_be_enforced_fails_only_the_pod_that_has_it(systemd, node, monkeypatch):
    def without_quotas(_, slices):
        asks = any(wanted.limits.get("CPUQuotaPerSecUSec") for wanted in slices)
        return [kubeslice.Finding("not-enforced", "error", "no quotas here", "")] if asks else []

    monkeypatch.setattr(Host, "unenforceable", without_quotas)
    report = await node.sync_pods([guaranteed("g"), burstable("b")])
    assert [failure.subject for failure in report.failures] == ["g"]
    systemd.assert_matches(planned(pods=[burstable("b")]))


async def test_calls_that_outlive_the_node_get_an_error(systemd, traffic):
    async with connect() as node:
        under_way = asyncio.ensure_future(node.ensure_pod(burstable("a")))
        traffic.calls.clear()
        while not traffic.calls:
            await asyncio.sleep(0)
    for call in (under_way, node.ensure_pod(burstable("b"))):
        with pytest.raises(kubeslice.UnavailableError, match="this node is closed"):
            await call


async def test_bad_pods_do_not_fail_the_others(systemd, node):
    systemd.add_file(unit("refused"), "[Unit]\nRefuseManualStart=yes\n")
    good = [burstable(str(number)) for number in range(20)]
    report = await node.sync_pods(
        [burstable("typo", memory="100mb"), *good, burstable("refused"), burstable("a_b")]
    )
    assert {failure.subject for failure in report.failures} >= {"typo", "refused"}
    assert len(report.failures) == 3
    systemd.assert_matches(planned(pods=good))


async def test_a_restarted_agent_rebuilds_its_view_from_the_units(systemd, node, traffic):
    pods = [burstable("a", cpu="1001m"), burstable("b", cpu="333m")]
    await node.sync_pods(pods)
    systemd.systemctl("daemon-reload")
    traffic.calls.clear()
    async with connect() as restarted:
        assert not (await restarted.sync_pods(pods)).changed
    assert traffic.writes == []
    async with connect() as restarted:
        await restarted.ensure_pod(burstable("c", cpu="2"))
    await node.ensure_pod(burstable("d", cpu="1"))  # the first agent notices that another has written
    systemd.assert_matches(planned(pods=[*pods, burstable("c", cpu="2"), burstable("d", cpu="1")]))


async def test_pods_that_went_with_their_tier_no_longer_count(systemd, node):
    await node.sync_pods([burstable("a", cpu="1"), burstable("b", cpu="2")])
    systemd.systemctl("stop", TIER)
    await node.ensure_pod(burstable("a", cpu="1"))
    systemd.assert_matches(planned(pods=[burstable("a", cpu="1")]))


async def test_tiers_wait_for_a_full_sync_while_a_slice_is_undescribed(systemd, node):
    systemd.systemctl("start", unit("foreign"))
    pods = [burstable("a", cpu="1"), burstable("foreign", cpu="1")]
    await node.ensure_pod(pods[0])
    assert systemd.limits(TIER) == {"CPUWeight": 1}
    await node.sync_pods(pods)
    systemd.assert_matches(planned(pods=pods))
    assert [pod.name for pod in await node.list_pods()] == ["pod-a", "pod-foreign"]


@pytest.mark.parametrize("name", ["100%n", "a\nMemoryMax=1", "ends\\", 'q"uote d', "ünï/+2B"])
async def test_a_name_stays_text_in_the_unit_file(systemd, node, name):
    pod = burstable("a")
    pod["metadata"]["name"] = name
    await node.ensure_pod(pod)
    systemd.systemctl("daemon-reload")
    assert [pod.name for pod in await node.list_pods()] == [name]
    systemd.assert_matches(planned(pods=[pod]))


async def test_the_pod_api_refuses_without_a_pod_tree_and_beside_a_kubelet(systemd, traffic):
    async with connect(NodeConfig(cgroups_per_qos=False, enforce_node_allocatable=[])) as node:
        with pytest.raises(kubeslice.InputError, match="cgroupsPerQOS is false"):
            await node.ensure_pod(burstable("a"))
    systemd.run_service("kubelet.service", "system.slice")
    async with connect() as node:
        for call in (node.ensure_pod(burstable("a")), node.sync_pods([]), node.remove_pod("a", stop=True)):
            with pytest.raises(kubeslice.RefusedError, match="a kubelet is running"):
                await call
    assert traffic.writes == []


async def test_a_kubelet_that_starts_later_is_noticed(systemd, node):
    await node.ensure_pod(burstable("a"))
    systemd.run_service("kubelet.service", "system.slice")
    for call in (node.ensure_pod(burstable("b")), node.sync_pods([burstable("b")])):
        with pytest.raises(kubeslice.RefusedError, match="a kubelet is running"):
            await call


async def test_reconciling_repairs_what_was_done_behind_the_agents_back(systemd, node, caplog):
    pods = [burstable("a"), burstable("b")]
    await node.sync_pods(pods)
    systemd.systemctl("stop", unit("a"))
    systemd.systemctl("set-property", "--runtime", unit("b"), "MemoryMax=1G", "TasksMax=9")
    systemd.systemctl("set-property", "--runtime", "kubepods.slice", "CPUWeight=3")
    rounds = []

    async def active_pods():
        rounds.append(None)
        if len(rounds) == 1:
            raise OSError("the source is down")
        return pods

    node.start_reconciling(active_pods, interval=0.01)
    await eventually(lambda: len(rounds) > 2)
    systemd.assert_matches(planned(pods=pods))
    assert "the source is down" in caplog.text


async def reconcile_once(node, fetch):
    rounds = []

    async def active_pods():
        rounds.append(None)
        return await (fetch() if len(rounds) == 1 else asyncio.Event().wait())

    node.start_reconciling(active_pods, interval=0.01, prune=True)
    await eventually(lambda: len(rounds) > 1)


@pytest.mark.parametrize("how", ["one by one", "as a list"])
async def test_reconciling_does_not_undo_calls_made_while_it_fetched_its_list(systemd, node, how):
    before, after = [burstable("stays"), burstable("goes")], [burstable("stays"), burstable("new")]
    await node.sync_pods(before)

    async def fetch():
        if how == "one by one":
            await asyncio.gather(node.ensure_pod(burstable("new")), node.remove_pod("goes"))
        else:
            await node.sync_pods(after, prune=True)
        return before

    await reconcile_once(node, fetch)
    systemd.assert_matches(planned(pods=after))


@pytest.mark.parametrize("call", ["ensure_pod", "sync_pods"])
async def test_reconciling_does_not_undo_a_call_that_is_under_way(systemd, node, traffic, call):
    small, large = burstable("a"), burstable("a", memory_limit="1Gi")
    await node.ensure_pod(small)
    traffic.calls.clear()
    resizing = asyncio.ensure_future(getattr(node, call)(large if call == "ensure_pod" else [large]))
    while not traffic.writes:
        await asyncio.sleep(0)
    await reconcile_once(node, lambda: asyncio.sleep(0, [small]))
    await resizing
    systemd.assert_matches(planned(pods=[large]))


async def test_reconciling_takes_nothing_away_on_an_empty_list(systemd, node):
    await node.ensure_pod(burstable("a", cpu="2"))
    await reconcile_once(node, lambda: asyncio.sleep(0, []))
    systemd.assert_matches(planned(pods=[burstable("a", cpu="2")]))


async def test_a_thousand_pods_sync_and_then_cost_nothing_more(systemd, node, traffic):
    async def calls_of_one_more(uid):
        traffic.calls.clear()
        await node.ensure_pod(burstable(uid, cpu="1"))
        await node.remove_pod(uid)
        return [call.member for call in traffic.calls]

    pods = [burstable(str(number), cpu="5m") for number in range(1000)]
    await node.sync_pods(pods[:10])
    at_ten = await calls_of_one_more("x")
    assert not (await node.sync_pods(pods)).failures
    assert len(systemd.slices()) == 1005
    assert await calls_of_one_more("y") == at_ten
    traffic.calls.clear()
    assert not (await node.sync_pods(pods)).changed
    assert [call.member for call in traffic.calls] == ["ListUnitsByPatterns"]


def named(**metadata):
    return {"metadata": metadata, "spec": {"containers": [{"name": "main"}]}}


@pytest.mark.parametrize(
    ("running", "mistyped"),
    [
        (named(name="web", namespace="shop"), named(name="web", namespace="{{ ns }}")),
        (named(name="web", namespace="shop"), named(name="web", namespace="${NS}")),
        (named(name="web", namespace="shop"), named(name="web", namespace=["shop"])),
        (named(name="web", namespace="shop"), named(name="web", namepsace="shop")),
        (named(name="web", namespace="shop"), named(name="web", ns="shop")),
        (named(name="web", namespace="shop"), {**named(name="web"), "namespace": "shop"}),
        (named(name="web", uid="4f-11"), named(name="web", UID="4f-11")),
        (named(name="web", uid="4f-11"), named(name="web", udi="4f-11")),
        (
            named(uid="mirror", annotations={"kubernetes.io/config.hash": "static"}),
            named(uid="mirror", anotations={"kubernetes.io/config.hash": "static"}),
        ),
    ],
)
async def test_nothing_is_pruned_while_a_manifests_uid_is_in_doubt(systemd, node, running, mistyped):
    pod = await node.ensure_pod(running)
    process = systemd.attach(pod.unit)
    report = await node.sync_pods([mistyped], prune=True, stop=True, grace_seconds=0)
    assert process.poll() is None
    assert pod.unit in systemd.slices()
    assert ("prune-skipped" in codes(report.findings), report.orphans) == (True, ())


@pytest.mark.parametrize("fate", ["cancelled", "refused"])
async def test_a_later_call_that_took_no_effect_does_not_void_a_list(systemd, node, fate):
    pods = [burstable("a"), burstable("b")]
    async with node._host.write_lock.hold():
        other = asyncio.ensure_future(node.ensure_pod(burstable("c")))
        syncing = asyncio.ensure_future(node.sync_pods(pods))
        later = asyncio.ensure_future(node.ensure_pod(burstable("a", cpu="99"), admit=True))
        await asyncio.sleep(0.01)
        if fate == "cancelled":
            later.cancel()
    await asyncio.wait([other, later])
    assert later.cancelled() or isinstance(later.exception(), kubeslice.RefusedError)
    assert not (await syncing).failures
    assert {unit("a"), unit("b")} <= systemd.slices()


@pytest.mark.parametrize("prune", [False, True])
async def test_an_overtaken_list_ends_as_if_it_had_run_first(systemd, node, prune):
    later = [burstable("b", cpu="2")]

    async def fetch():
        await node.sync_pods(later, prune=prune)
        return [burstable("a", cpu="1"), burstable("b")]

    await reconcile_once(node, fetch)
    systemd.assert_matches(planned(pods=later), besides=[unit("a")])
    assert (unit("a") in systemd.slices()) != prune


async def test_a_list_says_so_if_a_later_call_has_removed_its_pod(systemd, node):
    await node.ensure_pod(burstable("old"))
    process = systemd.attach(unit("old"), "trap '' TERM; exec sleep 600")
    first = asyncio.ensure_future(node.sync_pods([burstable("a")], prune=True, stop=True, grace_seconds=600))
    await eventually(lambda: unit("a") in systemd.slices())
    await node.remove_pod("a")
    process.kill()
    assert ("overtaken", "a") in [(finding.code, finding.subject) for finding in (await first).findings]
    systemd.assert_matches(planned())


async def test_new_pods_do_not_wait_for_the_grace_period_of_orphans(systemd, node):
    await node.ensure_pod(burstable("old"))
    process = systemd.attach(unit("old"), "trap '' TERM; exec sleep 600")
    pruning = asyncio.ensure_future(
        node.sync_pods([burstable("a")], prune=True, stop=True, grace_seconds=600)
    )
    await eventually(lambda: unit("a") in systemd.slices())
    later = asyncio.ensure_future(node.sync_pods([burstable("b")]))
    process.kill()
    await later
    started_or_stopped = {
        change.unit for change in (await pruning).changes if change.property == "ActiveState"
    }
    assert started_or_stopped == {unit("a"), unit("old")}
    assert {pod.uid for pod in await node.list_pods()} == {"a", "b"}


async def test_a_half_done_resize_outlasts_a_restart_and_an_abandoned_one_ends(systemd, node, monkeypatch):
    large, small = burstable("a", memory_limit="256Mi"), burstable("a", memory_limit="64Mi")
    await node.ensure_pod(large)
    assert (await node.ensure_pod(small, raise_only=True)).resizing
    systemd.systemctl("daemon-reload")
    async with connect() as restarted:
        report = await restarted.sync_pods([small])
        assert (report.changed, "resize-unfinished" in codes(report.findings)) == (False, True)
        assert systemd.limits(unit("a"))["MemoryMax"] == 256 * MI
        monkeypatch.setattr("kubeslice.pods.update.ABANDONED_RESIZE_SECONDS", 0)
        assert "resize-abandoned" in codes((await restarted.sync_pods([small])).findings)
        assert [pod.resizing for pod in await restarted.list_pods()] == [False]
    systemd.assert_matches(planned(pods=[small]))


async def test_a_pod_that_keeps_failing_is_no_change(systemd, node):
    systemd.add_file(unit("a"), "[Unit]\nRefuseManualStart=yes\n")
    for _ in range(2):
        report = await node.sync_pods([burstable("a", cpu="1")])
    assert (len(report.failures), report.changes) == (1, ())


async def test_a_sync_that_changes_nothing_makes_one_call_whatever_came_before(systemd, traffic):
    pods = [burstable(str(number)) for number in range(70)]
    async with connect() as node, connect() as other:
        await node.sync_pods(pods)
        for before in (
            node.apply,
            lambda: node.apply(pods=pods),
            lambda: node.apply(dry_run=True),
            other.apply,
        ):
            await before()
            traffic.calls.clear()
            assert not (await node.sync_pods(pods, prune=True, stop=True)).changed
            await asyncio.gather(*map(node.ensure_pod, pods))
            assert [call.member for call in traffic.calls] == ["ListUnitsByPatterns"] * 2
