"""What a container's program is given, and as whom it runs."""

import asyncio
import contextlib
import os
import pwd
import shutil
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
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    assert [set(status[name].split()) for name in ("Uid", "Gid")] == [{str(number)} for number in ids]
    assert ids == (0, 0) or status["Groups"].split() == []
    assert environment_of(process) == {"PATH": os.environ["PATH"]}


async def test_it_gets_no_group_of_the_agents(node):
    earlier = os.getgroups()
    os.setgroups([4242])
    try:
        process = await node.spawn(burstable("p"), "main", ["id", "-G"], stdout=asyncio.subprocess.PIPE)
    finally:
        os.setgroups(earlier)
    assert (await process.communicate())[0] == b"0\n"


async def test_what_must_not_run_as_root_is_refused(start, traffic):
    container = client.V1Container(
        name="main", security_context=client.V1SecurityContext(run_as_non_root=True)
    )
    typed = client.V1Pod(metadata=client.V1ObjectMeta(uid="p"), spec=client.V1PodSpec(containers=[container]))
    for pod, how in (
        (typed, {}),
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
