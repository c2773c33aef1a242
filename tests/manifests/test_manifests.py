"""A manifest's QoS class and effective amounts, its typos, and lists of manifests."""

import json
from decimal import Decimal
from types import SimpleNamespace

import attrs
import pytest
import yaml
from kubernetes.client import ApiClient
from kubernetes.dynamic import ResourceInstance

from kubeslice import InputError, parse_quantity, read_pod
from kubeslice.manifests.lists import parse_pod, parse_pods, read_pods

from ..config.support import container, manifest, write

MI = 2**20


def amounts(cpu, mib):
    return {"cpu": f"{cpu}m", "memory": f"{mib}Mi"}


APP = container(limits=amounts(200, 128))
SIDECAR = container(limits=amounts(50, 32), restartPolicy="Always")
INIT = container(limits=amounts(300, 64))


@pytest.mark.parametrize(
    ("pod", "qos_class", "requests", "limits"),
    [
        (manifest(), "BestEffort", (0, 0), (None, None)),
        (manifest(container(amounts(0, 0), amounts(0, 0))), "BestEffort", (0, 0), (None, None)),
        (
            manifest(container({"ephemeral-storage": "1Gi", "example.com/gpu": 1})),
            "BestEffort",
            (0, 0),
            (None, None),
        ),
        (manifest(APP), "Guaranteed", (200, 128 * MI), (200, 128 * MI)),
        (manifest(container(amounts(0, 0), amounts(9, 1))), "Burstable", (0, 0), (9, MI)),
        (manifest(APP, container()), "Burstable", (200, 128 * MI), (None, None)),
        (manifest(*[container({"cpu": "0.0001"})] * 2), "Burstable", (2, 0), (None, None)),
        (manifest(container({"cpu": 0.1, "memory": 1e8})), "Burstable", (100, 10**8), (None, None)),
        (manifest(*[container({"memory": "1.1Gi"})] * 2), "Burstable", (0, 2362232013), (None, None)),
        (manifest(APP, initContainers=[SIDECAR, INIT]), "Guaranteed", (350, 160 * MI), (350, 160 * MI)),
        (manifest(APP, initContainers=[INIT, SIDECAR]), "Guaranteed", (300, 160 * MI), (300, 160 * MI)),
        (manifest(APP, initContainers=[SIDECAR, container()]), "Burstable", (250, 160 * MI), (None, None)),
        (manifest(APP, overhead=amounts(10, 2)), "Guaranteed", (210, 130 * MI), (210, 130 * MI)),
        (manifest(overhead=amounts(10, 2)), "BestEffort", (10, 2 * MI), (None, None)),
        (manifest(resources={"limits": amounts(9, 1)}), "Guaranteed", (9, MI), (9, MI)),
        (
            manifest(APP, resources={"limits": amounts(300, 256)}),
            "Burstable",
            (200, 128 * MI),
            (300, 256 * MI),
        ),
        (
            manifest(APP, resources={"requests": amounts(300, 256)}),
            "Guaranteed",
            (300, 256 * MI),
            (300, 256 * MI),
        ),
        (manifest(APP, resources={}), "Guaranteed", (200, 128 * MI), (200, 128 * MI)),
        (manifest(APP, status={"qosClass": "Burstable"}), "Burstable", (200, 128 * MI), (200, 128 * MI)),
        (
            manifest(container({"memory": "100m"}), status={"phase": "Running"}),
            "Burstable",
            (0, 1),
            (None, None),
        ),
    ],
)
def test_class_and_effective_amounts(pod, qos_class, requests, limits):
    parsed = parse_pod(pod)
    assert parsed.qos_class == qos_class
    assert (parsed.cpu_request_millis, parsed.memory_request_bytes) == requests
    assert (parsed.cpu_limit_millis, parsed.memory_limit_bytes) == limits


def test_two_spellings_of_a_page_size_add_up():
    pages = container(limits={"hugepages-2Mi": "2Mi", "hugepages-2048Ki": "4Mi"})
    assert parse_pod(manifest(pages)).hugepages == {2 * MI: 6 * MI}


def test_only_a_guaranteed_container_with_whole_cpus_gets_them_to_itself():
    whole = container(limits=amounts(2000, 1))
    assert parse_pod(manifest(APP, whole)).has_whole_cpu_container
    assert not parse_pod(manifest(APP)).has_whole_cpu_container
    assert not parse_pod(manifest(container(), whole)).has_whole_cpu_container
    assert not parse_pod(manifest(whole, resources={"limits": amounts(2000, 1)})).has_whole_cpu_container


def test_what_eviction_goes_by():
    assert parse_pod(manifest(overhead=amounts(1, 2))).eviction_request_bytes == 0
    assert parse_pod(manifest(APP, overhead=amounts(1, 2))).eviction_request_bytes == 130 * MI
    assert parse_pod(manifest(priorityClassName="system-node-critical")).critical
    assert not parse_pod(manifest(priority=1_999_999_999)).critical


def test_a_mirror_pod_goes_by_its_static_pods_uid():
    pod = parse_pod(manifest(annotations={"kubernetes.io/config.hash": "abc123"}))
    assert (pod.uid, pod.critical) == ("abc123", True)


def test_a_missing_uid_follows_from_namespace_and_name_in_every_release():
    assert parse_pod(manifest(uid=None)).uid == "97375646-b1de-b3d2-d5c4-06cd15750035"


def test_the_official_clients_objects_and_their_dicts():
    def in_snake_case(make):
        app = make(name="app", resources=make(requests=None, limits=amounts(200, 128)), restart_policy=None)
        sidecar = make(name="app", resources=make(limits=amounts(50, 32)), restart_policy="Always")
        spec = make(containers=[app], init_containers=[sidecar], node_name="n", resources=None)
        return make(api_version=None, metadata=make(name="web", namespace="shop", uid="1-a"), spec=spec)

    expected = parse_pod(manifest(APP, initContainers=[SIDECAR]))
    assert parse_pod(in_snake_case(dict)) == expected
    assert parse_pods(SimpleNamespace(items=[in_snake_case(SimpleNamespace)])).pods == (expected,)


@pytest.mark.parametrize(
    ("text", "cause", "fix"),
    [
        ("resource: {}", "'resource' is not a field", "write resources"),
        ("Resources: {}", "wrong case", "write resources"),
        ("resources: {limit: {}}", "'limit' is not a field", "write limits"),
        ("resources:, limits: {}", "limits is at the wrong indentation", "under resources"),
        ("resources: {limits:, cpu: 1}", "cpu is at the wrong indentation", "under requests or limits"),
        ("resources: {limits: {requests: {}}}", "requests is at the wrong indentation", "under resources"),
        ("ports: [{resources: {}}]", "indented under 'ports'", "directly under"),
        ("image: x}, {resources: {}", "stray dash", "remove the dash"),
        ("resources: {limits: {CPU: 1}}", "limits.CPU", "write cpu"),
        ("resources: {limits: {memory: 256m}}", "thousandth", "256Mi"),
        ("resources: {requests: {memory: 256m}}", "thousandth", "256Mi"),
        ("resources: {limits: {memory: 1GB}}", "unknown unit", "1Gi"),
        ("resources: {limits: {memory: }}", "empty", "give an amount"),
        ("resources: {limits: {cpu: -1}}", "negative", "write 1"),
        ("resources: {limits: {cpu: 1, cpu: 2}}", "repeated", "remove one"),
        ("resources: {{ resources }}", "template", "render"),
        ("resources: {limits: {cpu: 1}, requests: {cpu: 2}}", "above its limit", "raise the limit"),
    ],
)
def test_a_typo_names_file_pod_cause_and_fix(tmp_path, text, cause, fix):
    text = text.replace(":,", ": ,")
    content = f"kind: Pod\nmetadata: {{name: web, uid: u}}\nspec: {{containers: [{{name: a, {text}}}]}}"
    (finding,) = read_pods(write(tmp_path / "pod", content)).findings
    assert finding.message.startswith(f"{tmp_path}/pod: pod default/web: spec.containers[")
    assert cause in finding.message
    assert fix in finding.fix
    assert finding.subject == "u"


@pytest.mark.parametrize(
    ("pod", "code", "subject"),
    [
        (manifest(status={"phase": "Succeeded"}), "pod-finished", "1-a"),
        (manifest(uid="../x"), "bad-value", ""),
        (manifest(*[container({"memory": "7Ei"})] * 2), "bad-value", "1-a"),
        ({**manifest(), "kind": "Deployment"}, "not-a-pod", ""),
        ({**manifest(), "spec": {}}, "bad-value", "1-a"),
        ("web", "bad-value", ""),
    ],
)
def test_parse_pod_refuses(pod, code, subject):
    with pytest.raises(InputError) as refusal:
        parse_pod(pod)
    assert (refusal.value.findings[0].code, refusal.value.findings[0].subject) == (code, subject)


def test_a_bad_pod_does_not_fail_the_others():
    ready = attrs.evolve(parse_pod(manifest()), uid="ready")
    bad, finished = (
        manifest(container({"cpu": "x"}), uid="bad"),
        manifest(uid="f", status={"phase": "Failed"}),
    )
    listed = parse_pods(iter([bad, manifest(), finished, ready, manifest()]))
    assert [pod.uid for pod in listed.pods] == ["1-a", "ready"]
    assert [(finding.code, finding.subject) for finding in listed.findings] == [
        ("bad-value", "bad"),
        ("pod-repeated", "1-a"),
    ]
    assert listed.given == 5


@pytest.mark.parametrize(
    "pods", [manifest(), "pods.json", None, [manifest(nodeName="a"), manifest(uid="2", nodeName="b")]]
)
def test_parse_pods_refuses_anything_but_one_nodes_list(pods):
    with pytest.raises(InputError):
        parse_pods(pods)


def test_lists_documents_and_directories_give_the_same_pods(tmp_path):
    pods = [manifest(APP), manifest(container({"cpu": 0.1}), uid="2", priority=5)]
    write(tmp_path / "d/a.yaml", yaml.dump(pods[0]))
    write(tmp_path / "d/b.json", json.dumps(pods[1]))
    write(tmp_path / "d/.a.yaml", "an editor's copy")
    texts = json.dumps({"kind": "List", "items": pods}), yaml.dump_all(pods), "\n".join(map(json.dumps, pods))
    for text in texts:
        assert read_pods(write(tmp_path / "pods", text.encode("utf-16"))) == parse_pods(pods)
    assert read_pods(tmp_path / "d") == parse_pods({"kind": "PodList", "items": pods})


@pytest.mark.parametrize(
    "text", ["", "---\n", "null", "{}", "No resources found", '{"items": [', "kind: Deployment", "kind: List"]
)
def test_a_file_that_is_not_understood_is_never_zero_pods(tmp_path, text):
    with pytest.raises(InputError):
        read_pods(write(tmp_path / "pods", text))


def test_an_empty_list_is_zero_pods(tmp_path):
    assert read_pods(write(tmp_path / "pods", '{"kind": "List", "items": []}')).given == 0


def resized(status):
    """A pod that runs with 100m and 2Gi, and whose spec now asks for far more."""
    granted = {"requests": amounts(100, 1024), "limits": {"memory": "2Gi"}}
    statuses = [{"name": "app", "allocatedResources": granted["requests"], "resources": granted}]
    wanted = container(amounts(100_000, 1024), {"cpu": "100", "memory": "200Gi", "hugepages-2Mi": "2Mi"})
    return manifest(wanted, status={"phase": "Running", "containerStatuses": statuses, **status})


def pending(reason, status="True"):
    return {"conditions": [{"type": "PodResizePending", "status": status, "reason": reason}]}


@pytest.mark.parametrize("status", [pending("Infeasible"), pending("Deferred"), {"resize": "Deferred"}])
def test_a_resize_that_was_not_granted_does_not_count(status):
    pod = read_pod(resized(status))
    assert (pod.cpu_request_millis, pod.cpu_limit_millis, pod.memory_limit_bytes) == (100, None, 2048 * MI)
    assert (pod.containers[0].cpu_request_millis, pod.hugepages) == (100, {2 * MI: 2 * MI})


@pytest.mark.parametrize("status", [{}, pending("Deferred", "False"), {"resize": "InProgress"}])
def test_any_other_resize_does(status):
    assert read_pod(resized(status)).cpu_request_millis == 100_000


def test_a_pod_level_resize_that_was_not_granted_does_not_count():
    status = {**pending("Deferred"), "resources": {"limits": amounts(500, 64)}}
    pod = read_pod(manifest(resources={"limits": amounts(9000, 999)}, status=status))
    assert (pod.cpu_request_millis, pod.memory_limit_bytes) == (500, 64 * MI)


def test_the_real_clients_pods_read_like_their_manifests():
    written = resized(pending("Deferred"))
    written["metadata"]["annotations"] = {"kubernetes.io/config.hash": "abc"}
    written["spec"].update(initContainers=[{**SIDECAR, "name": "proxy"}], overhead=amounts(1, 1))
    written["status"]["containerStatuses"][0].update(image="i", imageID="i", ready=True, restartCount=0)
    typed = ApiClient()._ApiClient__deserialize(written, "V1Pod")
    dynamic = ResourceInstance(None, written)
    assert [read_pod(pod) for pod in (typed, typed.to_dict(), dynamic)] == [read_pod(written)] * 3
    listed = ResourceInstance(None, {"apiVersion": "v1", "kind": "PodList", "items": [written]})
    assert parse_pods(listed) == parse_pods(listed.items) == parse_pods([written])


def test_an_unknown_resource_is_a_typo_until_an_api_server_has_accepted_it():
    newer = container({"cpu": "1", "swap": "1Gi"}, {"swap": "1Gi"})
    assert read_pod(manifest(newer, status={"phase": "Running"})).cpu_request_millis == 1000
    with pytest.raises(InputError, match="requests.swap"):
        read_pod(manifest(newer))


def test_read_pod_gives_the_containers_and_reads_a_finished_pod():
    pod = read_pod(manifest(APP, initContainers=[INIT, SIDECAR], status={"phase": "Failed"}))
    assert [(part.kind, part.cpu_request_millis, part.memory_limit_bytes) for part in pod.containers] == [
        ("init", 300, 64 * MI),
        ("sidecar", 50, 32 * MI),
        ("app", 200, 128 * MI),
    ]
    assert pod.finished
    assert pod in {pod}
    assert parse_pods([pod]).pods == ()


@pytest.mark.parametrize(
    ("quantity", "value"),
    [("500m", "0.5"), ("1.5Gi", "1610612736"), ("1e3", "1000"), (0.1, "0.1"), (0, "0"), ("-10", "-10")],
)
def test_parse_quantity_is_exact(quantity, value):
    assert (parse_quantity(quantity), str(parse_quantity(quantity))) == (Decimal(value), value)


@pytest.mark.parametrize("quantity", ["1GB", "", None, True, float("nan"), ["1"], 2**400])
def test_parse_quantity_refuses(quantity):
    with pytest.raises(InputError):
        parse_quantity(quantity)
