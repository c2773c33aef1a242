"""The public names: what they are, how they are typed, and how their values behave."""

import copy
import inspect
import json
import pickle
import re
import subprocess
import sys
import typing
from pathlib import Path

import attrs
import click
import pytest

import kubeslice
from kubeslice import NodeConfig
from kubeslice.cli import main
from kubeslice.cli.options import input_options

from .helpers import CAPACITY, CAPACITY_FLAG, MI, cli

PUBLIC = {name: getattr(kubeslice, name) for name in kubeslice.__all__ if name != "QosClass"}
METHODS = {f"Node.{name}": method for name, method in vars(kubeslice.Node).items() if name[0] != "_"}


def test_every_public_name_loads_and_no_other():
    assert {name: value.__name__ for name, value in PUBLIC.items()} == {name: name for name in PUBLIC}
    assert sorted(name for names in kubeslice._MODULES.values() for name in names) == kubeslice.__all__
    assert typing.get_args(kubeslice.QosClass) == ("Guaranteed", "Burstable", "BestEffort")
    assert not hasattr(kubeslice, "SliceTree")


def test_every_public_name_has_a_docstring_of_its_own():
    docstrings = {name: value.__doc__ or f"{name}(" for name, value in {**PUBLIC, **METHODS}.items()}
    assert [name for name, text in docstrings.items() if text.startswith(f"{name}(")] == []


def types_in(hint):
    for part in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from types_in(part)
    yield hint


def test_signatures_name_only_public_types():
    functions = [
        inspect.unwrap(value) for value in {**PUBLIC, **METHODS}.values() if inspect.isfunction(value)
    ]
    # Python 3.9 cannot evaluate `a | b`, so the names in the annotations are looked up one by one.
    named = [
        function.__globals__.get(word)
        for function in functions
        for word in re.findall(r"\w+", " ".join(function.__annotations__.values()))
    ]
    ours = {
        kind
        for hint in named
        for kind in types_in(hint)
        if inspect.isclass(kind) and "kubeslice" in kind.__module__
    }
    assert kubeslice.NodeConfig in ours
    assert ours <= set(PUBLIC.values())


def test_a_config_is_frozen_all_the_way_down():
    amounts = {"memory": "1Gi"}
    config = NodeConfig(kube_reserved=amounts, reserved_memory=[{"numaNode": 0, "limits": amounts}])
    amounts["memory"] = "2Gi"
    for inner in (config.kube_reserved, config.eviction_hard, config.reserved_memory[0]["limits"]):
        with pytest.raises(TypeError, match="attrs.evolve"):
            inner["memory"] = "3Gi"
        with pytest.raises(TypeError):
            inner.clear()
    assert json.dumps(config.kube_reserved) == '{"memory": "1Gi"}'
    assert len({config, copy.deepcopy(config), pickle.loads(pickle.dumps(config))}) == 1
    assert attrs.evolve(config, max_pods=5).max_pods == 5


async def test_errors_survive_pickling(node):
    raised = []
    for call in (lambda: NodeConfig(max_pods="many"), lambda: kubeslice.recommend("other")):
        with pytest.raises(kubeslice.InputError) as caught:
            call()
        raised.append(caught.value)
    with pytest.raises(kubeslice.InputError) as bad_uid:
        await node.remove_pod("no/uid")
    for error in (*raised, bad_uid.value, kubeslice.DeadlineError(*raised[0].findings)):
        again = pickle.loads(pickle.dumps(error))
        assert (type(again), again.findings, str(again)) == (type(error), error.findings, str(error))


def test_the_sandbox_imports_without_pytest():
    script = (
        "import sys; sys.modules['pytest'] = None; from kubeslice.testing import *; print(Sandbox.__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "Sandbox\n"


@pytest.mark.parametrize("header", ["", 'pytest_plugins = ["kubeslice.testing"]\n'])
def test_the_fixture_is_there_whether_or_not_its_plug_in_is_named(tmp_path, header):
    (tmp_path / "test_it.py").write_text(
        f"{header}def test_it(kubeslice_sandbox): assert kubeslice_sandbox.pid"
    )
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, check=True)


def test_a_recommendation_is_a_config_that_reads_back(tmp_path):
    config = kubeslice.recommend("eks", capacity=CAPACITY, max_pods=58)
    assert (config.kube_reserved, config.max_pods) == (
        {"cpu": "90m", "memory": "893Mi", "ephemeral-storage": "1Gi"},
        58,
    )
    (tmp_path / "kubelet.yaml").write_text(config.to_kubelet_yaml())
    again = kubeslice.load_config(tmp_path / "kubelet.yaml")
    assert kubeslice.plan(again, capacity=CAPACITY) == kubeslice.plan(config, capacity=CAPACITY)


def test_to_kubelet_yaml_is_what_the_command_prints():
    file = Path(__file__).parent / "recordings/kops/kubelet.yaml"
    printed = cli("plan", "--config", file, "--protect", CAPACITY_FLAG, "--kubelet-config").stdout
    assert kubeslice.load_config(file, protect=True).to_kubelet_yaml() == printed


def test_a_preset_is_sized_for_the_machine_that_the_config_is_used_on():
    config = kubeslice.load_config(flags=["--kube-reserved=cpu=1"], preset="gke")
    assert config.kube_reserved.keys() == {"cpu", "memory"}
    for memory, reserved in (("4000Mi", 1000), ("8000Mi", 1800)):
        planned = kubeslice.plan(config, capacity={**CAPACITY, "memory": memory, "hugepages-2Mi": 0})
        assert planned.capacity.memory_bytes - planned.allocatable.memory_bytes == (reserved + 100) * MI
        assert planned.allocatable.cpu_millis == 7000


def test_kubeslices_own_options_among_the_flags_are_honoured_or_refused(tmp_path):
    config = kubeslice.load_config(flags=["--preset", "eks", "--protect", "--capacity=cpu=64"])
    assert (config.kube_reserved["cpu"], config.protect) == ("230m", "full")
    assert kubeslice.plan(config).capacity.cpu_millis == 64_000
    with pytest.raises(kubeslice.InputError, match="--dry-run is an option of a kubeslice command"):
        kubeslice.load_config(flags=["--max-pods=5", "--dry-run"])
    (tmp_path / "flags").write_text("--max-pods=5 --preset=eks")
    with pytest.raises(kubeslice.InputError, match="--preset is an option of kubeslice"):
        kubeslice.load_config(tmp_path / "flags")


def test_no_option_of_a_command_passes_among_flags_in_silence():
    context = click.Context(main)
    commands = [main.get_command(context, name) for name in main.list_commands(context)]
    options = {option.opts[-1] for command in commands for option in command.params}
    inputs = {option.opts[-1] for option in input_options(lambda: None).__click_params__}
    for option in options - inputs:
        with pytest.raises(kubeslice.InputError, match="is an option of a kubeslice command"):
            kubeslice.load_config(flags=["--max-pods=5", f"{option}=1"])
