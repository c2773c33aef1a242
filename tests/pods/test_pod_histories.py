"""Whatever an agent does, in whatever order, the tree ends equal to the plan."""

import asyncio
import contextlib

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import kubeslice

from ..helpers import CAPACITY, manifest, planned

CONFIG = kubeslice.NodeConfig(
    qos_reserved={"memory": "40%"},
    memory_reservation_policy="TieredReservation",
    feature_gates={"QOSReserved": True, "MemoryQoS": True},
    pod_pids_limit=500,
)


@st.composite
def pods(draw):
    """The first letter of a UID fixes its class, so that a second draw of it is a resize."""
    uid = draw(st.sampled_from(["g-1", "g-2", "b-1", "b-2", "b-3", "e-1"]))
    amounts = {"cpu": f"{draw(st.integers(1, 2000))}m", "memory": f"{draw(st.integers(1, 999))}Mi"}
    limits = draw(st.sampled_from([{}, {"cpu": "2050m"}, {"memory": "1Gi"}]))
    return {"g": manifest(uid, limits=amounts), "b": manifest(uid, amounts, limits), "e": manifest(uid)}[
        uid[0]
    ]


def uid_of(pod):
    return pod["metadata"]["uid"]


LISTS = st.lists(pods(), unique_by=uid_of)


def test_any_history_ends_equal_to_the_plan(systemd):
    class Agent(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.loop = asyncio.new_event_loop()
            self.run = self.loop.run_until_complete
            self.connection = contextlib.AsyncExitStack()
            self.pods = {}
            self.restart()
            self.run(self.node.apply(pods=[], prune=True, allow_empty=True))

        def teardown(self):
            self.run(self.connection.aclose())
            self.loop.close()

        @rule()
        def restart(self):
            self.run(self.connection.aclose())
            self.node = self.run(
                self.connection.enter_async_context(kubeslice.connect(CONFIG, capacity=CAPACITY))
            )

        @rule(pod=pods(), in_two_halves=st.booleans())
        def ensure_or_resize(self, pod, in_two_halves):
            if in_two_halves:
                self.run(self.node.ensure_pod(pod, raise_only=True))
            self.run(self.node.ensure_pod(pod))
            self.pods[uid_of(pod)] = pod

        @rule(pod=pods())
        def remove(self, pod):
            self.run(self.node.remove_pod(uid_of(pod)))
            self.pods.pop(uid_of(pod), None)

        @rule(calls=st.lists(st.one_of(st.tuples(pods(), st.booleans()), LISTS), max_size=6))
        def many_at_once(self, calls):
            async def together():
                await asyncio.gather(*map(self.begin, calls))

            self.run(together())

        def begin(self, call):
            if isinstance(call, list):
                self.pods = {uid_of(pod): pod for pod in call}
                return self.node.sync_pods(call, prune=True, allow_empty=True)
            pod, keep = call
            self.pods[uid_of(pod)] = pod
            return (
                self.node.ensure_pod(pod)
                if keep
                else self.node.remove_pod(uid_of(self.pods.pop(uid_of(pod))))
            )

        @rule(listed=LISTS)
        def sync(self, listed):
            assert not self.run(self.begin(listed)).failures

        @invariant()
        def equals_the_plan(self):
            systemd.assert_matches(planned(CONFIG, self.pods.values()))

    seeded = settings(
        max_examples=8,
        stateful_step_count=20,
        deadline=None,
        derandomize=True,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Agent, settings=seeded)
