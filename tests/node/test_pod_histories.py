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

        @rule(calls=st.lists(st.tuples(pods(), st.booleans()), max_size=6))
        def many_at_once(self, calls):
            async def together():
                node = self.node
                await asyncio.gather(
                    *(node.ensure_pod(pod) if keep else node.remove_pod(uid_of(pod)) for pod, keep in calls)
                )

            self.run(together())
            for pod, keep in calls:
                self.pods[uid_of(pod)] = pod
                if not keep:
                    del self.pods[uid_of(pod)]

        @rule(listed=st.lists(pods(), unique_by=uid_of))
        def sync(self, listed):
            assert not self.run(self.node.sync_pods(listed, prune=True, allow_empty=True)).failures
            self.pods = {uid_of(pod): pod for pod in listed}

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
