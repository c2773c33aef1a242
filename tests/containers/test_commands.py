"""What a container's program is given, and as whom it runs."""

import asyncio
import contextlib
import os
import pwd
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from kubernetes import client

import kubeslice
from kubeslice import InputError, RefusedError

from ..helpers import burstable, codes, eventually

SLEEP = ["sleep", "600"]
SECRET = "made-up-secret"
HARD_TEXTS = [
    "a b",
    "$HOME",
    "${HOME}",
    "$$",
    "%n",
    "%%",
    "'\"`",
    "",
    "*",
    ";",
    "-n",
    "x\ny",
    "\\",
    "é\t\x1b",
]
ARG_MAX = os.sysconf("SC_ARG_MAX")
NOBODY = pwd.getpwnam("nobody")


@pytest.fixture(params=["spawn", "start_container"])
def start(request, node):
    return getattr(node, request.param)


def pod_with(pod_security=None, **fields):
    pod = burstable("p")
    pod["spec"]["containers"][0].update(fields)
    pod["spec"]["securityContext"] = pod_security
    return pod


async def sleeper(node):
    """The folder in /proc of the container's process, once that runs `sleep`."""
    (pid,) = await node.pod_processes("p")
    process = Path(f"/proc/{pid}")
    await eventually(
        lambda: (process / "comm").read_text() == "sleep\n" and (process / "environ").read_bytes()
    )
    return process


def environment_of(process):
    return dict(entry.split("=", 1) for entry in (process / "environ").read_bytes().decode().split("\0")[:-1])


def status_of(process):
    return dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())


def command_lines():
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            yield file.read_bytes()


@pytest.mark.parametrize("env", [{}, {"log.level": "1"}])
async def test_arguments_and_the_folder_arrive_unchanged(start, tmp_path, env):
    folder = tmp_path / "v=1 '$x%n"
    folder.mkdir()
    (folder / "run").write_text('#!/bin/sh\nprintf \'%s|\' "$(pwd)" "$@" >draft; mv draft out')
    (folder / "run").chmod(0o755)
    await start(burstable("p"), "main", ["./run", *HARD_TEXTS], cwd=folder, env=env)
    await eventually((folder / "out").exists)
    assert (folder / "out").read_text() == "|".join([str(folder), *HARD_TEXTS, ""])


@pytest.mark.parametrize("odd", [[], ["db.password", "1-é $x"], ["IFS", "PWD", "_", "INVOCATION_ID", "HOME"]])
async def test_the_environment_is_the_path_the_manifests_values_and_env(node, start, monkeypatch, odd):
    monkeypatch.setenv("AGENT_TOKEN", SECRET)
    given = {f"V{index}": text for index, text in enumerate(HARD_TEXTS)}
    given.update(dict.fromkeys(["BOTH", *odd], "$given \\"))
    listed = [
        {"name": "MODE", "value": "$(PATH)"},
        {"name": "BOTH", "value": "listed"},
        {"name": "EMPTY"},
        {"name": "FETCHED", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}},
    ]
    await start(pod_with(env=listed), "main", SLEEP, env=given)
    expected = {"PATH": os.environ["PATH"], "MODE": "$(PATH)", "EMPTY": "", **given}
    assert environment_of(await sleeper(node)) == expected


async def test_no_value_is_on_a_command_line_on_the_bus_or_in_a_repr(node, start, traffic):
    seen, value = [], os.urandom(8).hex()
    traffic.before_each = lambda call: seen.extend(command_lines())
    pod = pod_with(env=[{"name": "PLAIN", "value": value}])
    await start(pod, "main", SLEEP, env={"db.password": value})
    assert environment_of(await sleeper(node))["db.password"] == value
    assert seen
    assert value not in repr([seen, traffic.calls, kubeslice.read_pod(pod)])


@pytest.mark.parametrize(
    ("pod", "how", "ids"),
    [
        (pod_with({"runAsUser": NOBODY.pw_uid}), {}, (NOBODY.pw_uid, NOBODY.pw_gid)),
        (
            pod_with({"runAsUser": 1, "runAsGroup": 4321}, securityContext={"runAsUser": 4320}),
            {},
            (4320, 4321),
        ),
        (pod_with({"runAsNonRoot": True}), {"user": "nobody", "group": 1}, (NOBODY.pw_uid, 1)),
        (pod_with({"runAsNonRoot": True}, securityContext={"runAsNonRoot": False}), {}, (0, 0)),
    ],
)
async def test_it_runs_as_the_user_that_is_named(node, start, pod, how, ids):
    await start(pod, "main", SLEEP, **how)
    process = await sleeper(node)
    status = status_of(process)
    assert [set(status[name].split()) for name in ("Uid", "Gid")] == [{str(number)} for number in ids]
    assert ids == (0, 0) or status["Groups"].split() == []
    assert environment_of(process) == {"PATH": os.environ["PATH"]}
    assert (process / "cmdline").read_text().split("\0") == [*SLEEP, ""]


async def test_it_gets_no_group_of_the_agents(node):
    earlier = os.getgroups()
    os.setgroups([4242])
    try:
        process = await node.spawn(burstable("p"), "main", ["id", "-G"], stdout=asyncio.subprocess.PIPE)
    finally:
        os.setgroups(earlier)
    assert (await process.communicate())[0] == b"0\n"


def typed_pod(pod_security=None, *, security=None, working_dir=None, **spec):
    container = client.V1Container(name="main", working_dir=working_dir, security_context=security)
    spec = client.V1PodSpec(containers=[container], security_context=pod_security, **spec)
    return client.V1Pod(metadata=client.V1ObjectMeta(uid="p"), spec=spec)


@pytest.mark.parametrize("user", [0, 4320])
@pytest.mark.parametrize("form", ["typed", "mapping"])
async def test_the_manifests_folder_groups_and_privileges_are_obeyed(node, start, tmp_path, user, form):
    capabilities = client.V1Capabilities(drop=["ALL"], add=["NET_BIND_SERVICE"])
    pod = typed_pod(
        client.V1PodSecurityContext(run_as_user=user, fs_group=4001, supplemental_groups=[4002, 4003]),
        security=client.V1SecurityContext(allow_privilege_escalation=False, capabilities=capabilities),
        working_dir=str(tmp_path),
    )
    await start(pod if form == "typed" else client.ApiClient().sanitize_for_serialization(pod), "main", SLEEP)
    process = await sleeper(node)
    status = status_of(process)
    assert ((process / "cwd").resolve(), status["Groups"].split()) == (tmp_path, ["4001", "4002", "4003"])
    assert (int(status["NoNewPrivs"]), int(status["CapBnd"], 16)) == (1, 1 << 10)
    assert int(status["CapEff"], 16) == (0 if user else 1 << 10)


async def test_one_capability_is_dropped_and_cwd_outranks_the_manifest(node, start, tmp_path):
    security = {"capabilities": {"drop": ["CAP_NET_RAW"], "add": ["NET_RAW", "CHOWN"]}}
    await start(pod_with(securityContext=security, workingDir="/usr"), "main", SLEEP, cwd=tmp_path)
    process = await sleeper(node)
    ours, status = int(status_of(Path("/proc/self"))["CapEff"], 16), status_of(process)
    assert (ours ^ int(status["CapEff"], 16), int(status["NoNewPrivs"])) == (1 << 13, 0)
    assert (process / "cwd").resolve() == tmp_path


async def test_isolation_that_needs_a_runtime_is_refused(node, start, traffic):
    profile = client.V1SeccompProfile(type="RuntimeDefault")
    annotated = burstable("p")
    annotation = "container.apparmor.security.beta.kubernetes.io/main"
    annotated["metadata"]["annotations"] = {annotation: "runtime/default"}
    security, pod_security = client.V1SecurityContext, client.V1PodSecurityContext
    for field, pod in {
        "spec.securityContext.seccompProfile": typed_pod(pod_security(seccomp_profile=profile)),
        "spec.securityContext.sysctls": typed_pod(
            pod_security(sysctls=[client.V1Sysctl(name="a", value="1")])
        ),
        "[0].securityContext.readOnlyRoot": typed_pod(security=security(read_only_root_filesystem=True)),
        "seLinuxOptions": typed_pod(security=security(se_linux_options=client.V1SELinuxOptions(type="a"))),
        "appArmorProfile": typed_pod(
            security=security(app_armor_profile=client.V1AppArmorProfile(type="Localhost"))
        ),
        "spec.hostUsers": typed_pod(host_users=False),
        "spec.runtimeClassName": typed_pod(runtime_class_name="gvisor"),
        annotation: annotated,
    }.items():
        for form in (pod, client.ApiClient().sanitize_for_serialization(pod)):
            with pytest.raises(RefusedError) as refusal:
                await start(form, "main", SLEEP)
            assert (codes(refusal.value.findings), field in str(refusal.value)) == (["not-enforced"], True)
    assert traffic.writes == []
    with pytest.raises(RefusedError, match="no_such_thing"):
        await start(pod_with(securityContext={"capabilities": {"drop": ["NO_SUCH_THING"]}}), "main", SLEEP)
    assert await node.list_containers() == []


async def test_fields_that_ask_for_no_isolation_are_accepted(node, start):
    lifted = {"seccompProfile": {"type": "Unconfined"}, "readOnlyRootFilesystem": False, "privileged": True}
    of_pod = {"seccompProfile": {"type": "RuntimeDefault"}, "seLinuxOptions": {}, "sysctls": []}
    await start(pod_with(of_pod, securityContext=lifted), "main", SLEEP)
    assert len(await node.list_containers()) == 1


def test_every_security_field_of_the_api_is_known():
    fields = {
        *client.V1SecurityContext.attribute_map.values(),
        *client.V1PodSecurityContext.attribute_map.values(),
    }
    (container,) = kubeslice.read_pod(pod_with(dict.fromkeys(fields))).containers
    assert container.process.faults == ()


async def test_the_soft_limit_of_open_files_is_the_hard_one(node, start):
    earlier = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, earlier[1]))
    try:
        await start(burstable("p"), "main", SLEEP)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, earlier)
    soft, hard = resource.prlimit(int((await sleeper(node)).name), resource.RLIMIT_NOFILE)
    assert soft == hard > 1024


async def test_a_running_container_is_not_taken_for_one_with_other_settings(node, monkeypatch):
    started = await node.start_container(burstable("p"), "main", SLEEP, env={"A": "1"})
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/new")
    async with kubeslice.connect(kubeslice.NodeConfig()) as restarted:
        same = await restarted.start_container(pod_with(env=[{"name": "A", "value": "1"}]), "main", SLEEP)
        assert same.run_id == started.run_id
        for pod, env in (
            (burstable("p"), {"A": "2"}),
            (burstable("p"), {}),
            (pod_with(workingDir="/usr"), {"A": "1"}),
            (pod_with({"fsGroup": 1}), {"A": "1"}),
            (pod_with(securityContext={"allowPrivilegeEscalation": False}), {"A": "1"}),
        ):
            with pytest.raises(RefusedError) as refusal:
                await restarted.start_container(pod, "main", SLEEP, env=env)
            assert codes(refusal.value.findings) == ["container-running"]


KILLED_AGENT = """
import asyncio, os, kubeslice
from kubeslice.systemd.manager import Manager
Manager.create_service = lambda *_: os.kill(os.getpid(), 9)
async def main():
    async with kubeslice.connect() as node:
        pod = {"metadata": {"uid": "p"}, "spec": {"containers": [{"name": "main"}]}}
        await node.start_container(pod, "main", ["true"], env={"PASSWORD": "made-up-secret"})
asyncio.run(main())
"""


@pytest.mark.parametrize("how", ["remove_pod", "after a stop", "prune", "remove"])
async def test_the_variables_that_a_killed_agent_left_go_with_the_pod(systemd, node, how):
    def secret_modes():
        files = systemd.state_file.parent.iterdir()
        return [file.stat().st_mode & 0o777 for file in files if SECRET.encode() in file.read_bytes()]

    assert subprocess.run([sys.executable, "-c", KILLED_AGENT]).returncode == -9
    assert secret_modes() == [0o600]
    if how == "after a stop":
        systemd.systemctl("stop", "kubepods-besteffort-podp.slice")
    if how == "prune":
        await node.sync_pods([], prune=True, allow_empty=True)
    else:
        await (node.remove() if how == "remove" else node.remove_pod("p"))
    assert secret_modes() == []


async def test_what_must_not_run_as_root_is_refused(start, traffic):
    for pod, how in (
        (typed_pod(security=client.V1SecurityContext(run_as_non_root=True)), {}),
        (kubeslice.read_pod(pod_with({"runAsNonRoot": True})), {}),
        (pod_with({"runAsNonRoot": True, "runAsUser": 0}), {}),
        (pod_with({"runAsUser": 1000}), {"user": "root"}),
    ):
        with pytest.raises(RefusedError) as refusal:
            await start(pod, "main", SLEEP, **how)
        assert codes(refusal.value.findings) == ["root-forbidden"]
    assert traffic.writes == []


async def test_a_bad_command_changes_nothing_and_quotes_no_value(node, start, traffic, tmp_path):
    def program(text):
        path = tmp_path / str(len(text))
        path.write_bytes(text)
        path.chmod(0o755)
        return [path]

    for changes, cause in (
        ({"name": "other"}, "no containers called 'other'. Fix: give one of 'main'"),
        ({"argv": "sleep 600"}, "give a list of strings"),
        ({"argv": []}, "give a list of strings"),
        ({"argv": ["sleep", 600]}, "give a list of strings"),
        ({"argv": ["no-such-program"]}, "no such program"),
        ({"argv": [tmp_path]}, "no such program"),
        ({"argv": program(b"#!/no/such/interpreter\n")}, "its interpreter '/no/such/interpreter'"),
        ({"argv": program(b"\x7fELFjunk")}, "Exec format error"),
        ({"argv": ["sleep", "a\0b"]}, "argv.1. holds a null byte"),
        ({"cwd": "/no/such/folder"}, "No such file"),
        ({"cwd": "/bin/sh"}, "Not a directory"),
        ({"env": SECRET}, "strings to strings"),
        ({"env": {"A": 1}}, "strings to strings"),
        ({"env": {f"A={SECRET}": ""}}, "holds '='"),
        ({"env": {"A": SECRET * 10_000}}, "128 KiB"),
        ({"user": "no-such-user"}, "user is 'no-such-user'"),
        ({"group": -1}, "group is -1"),
        ({"manifest": pod_with(env=[{"name": "A", "value": [SECRET]}])}, r"env\[0\].value is not a string"),
        ({"manifest": pod_with({"runAsUser": "1000"})}, "runAsUser is '1000'"),
        ({"manifest": pod_with({"runAsNonroot": True})}, "write runAsNonRoot"),
        ({"manifest": pod_with({"fsgroup": 1})}, "write fsGroup"),
        ({"manifest": pod_with({"supplementalGroups": ["sudo"]})}, "list of group IDs"),
        ({"manifest": pod_with(securityContext={"landlock": True})}, "'landlock' is not a field"),
        ({"manifest": pod_with(securityContext={"allowPrivilegeEscalation": "false"})}, "true or false"),
        ({"manifest": pod_with(securityContext={"capabilities": {"drop": "ALL"}})}, "lists of names"),
        ({"manifest": pod_with(securityContext={"capabilities": {"Drop": ["ALL"]}})}, "add and drop"),
        ({"manifest": pod_with(securitycontext={"runAsUser": 1})}, "write securityContext"),
        ({"manifest": pod_with(runAsUser=1)}, "put it under securityContext"),
        ({"manifest": pod_with(workingDir="data")}, "absolute path"),
        ({"manifest": pod_with(workingDir="/no/such/folder")}, "No such file"),
        ({"env": {f"V{index}": "x" * 100_000 for index in range(ARG_MAX // 100_000 + 1)}}, "too large"),
    ):
        with pytest.raises(InputError, match=cause) as refusal:
            await start(**{"manifest": burstable("p"), "name": "main", "argv": SLEEP, **changes})
        assert SECRET not in str(refusal.value)
    assert traffic.writes == []
    await node.ensure_pod(pod_with({"runAsUser": "1000"}, env="junk"))


async def test_a_program_that_only_the_kernel_refuses_raises_an_error(node, start, tmp_path):
    no_loader, private = tmp_path / "no-loader", shutil.copy("/bin/true", tmp_path)
    no_loader.write_bytes(Path(private).read_bytes().replace(b"/ld-linux", b"/no-linux"))
    no_loader.chmod(0o755)
    os.chmod(private, 0o700)
    for argv, how in (([no_loader], {}), ([private], {"user": "nobody"})):
        with pytest.raises(InputError, match="cannot be started"):
            await start(burstable("p"), "main", argv, **how)
    await asyncio.wait_for(start(burstable("p"), "main", ["sh", "-c", "exit 127"]), 60)
