"""The steps of a history, and the promises that hold after each. This runs inside the sandbox."""

import random
import re
import sys

from . import node
from .node import KUBELET, PROGRAM, systemctl

STEPS = 3
PROTECT = ["--protection=full", "--configure-kubelet"]
TYPED = [[], [], ["--kube-reserved=memory=300Mi"], ["--kube-reserved=memory=1500Mi"], ["--max-pods=40"]]
DOOMED = "--system-reserved=pid=13579"
# Any other cause of a failure would mean that the histories no longer test what they should.
FAIR_FAILURES = (
    "over an allocatable|No space left|containerd.service is stopped|agent.service did not start"
    "|without kubeslice's settings"
)
CONFIGS = [
    {},
    {"kubeReserved": {"cpu": "200m", "memory": "2048Mi"}},
    {"kubeReserved": {"cpu": "100m"}, "maxPods": 60},
    {"systemReserved": {"memory": "600Mi"}},
    {"podPidsLimit": 500},
]
FLAGS = [[], [], ["--max-pods=50"], ["--kube-reserved=cpu=70m"], ["--system-reserved=memory=900Mi"]]


class History:
    def __init__(self, seed):
        self.random, self.log = random.Random(seed), []
        self.shape, self.config, self.flags = map(self.random.choice, (list(node.SHAPES), CONFIGS, FLAGS))
        self.gibibytes, self.pods, self.is_stopped = 4, {}, False
        self.typed = set()
        """The names of the settings that any `install` was given."""
        self.pid, self.settings = None, {}
        """Those of the kubelet that runs."""

    def play(self):
        self.log.append(f"a node with the unit {self.shape!r}, {self.config} and {self.flags}")
        node.clear()
        node.write_input(self.config, self.flags)
        node.write_unit(self.shape, self.flags, moves_kubelet=False)
        node.reboot(self.gibibytes)
        self.check_start()
        # An installation comes early, since nothing can go wrong without one.
        steps = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS)
        steps.insert(self.random.choice([0, 0, 1]), History.install)
        self.take(*steps, self.random.choice([History.restart, History.reboot]))

    def take(self, *steps):
        for step in steps:
            self.log.append(step.__name__)
            step(self)

    def some_of(self, *steps):
        return [step for step in steps if self.random.random() < 0.7]

    def note(self, *details):
        self.log[-1] += " " + " ".join(map(str, details))

    def install(self):
        typed, restarts = self.random.choice(TYPED), self.random.random() < 0.7
        self.typed.update(node.merged([], typed))
        interruption = self.interruption()
        # Only a command that sees the kubelet fail, and lives on, can take such a setting back.
        if restarts and self.pid and "SIGKILL" not in (interruption or ()) and self.random.random() < 0.2:
            typed = [*typed, DOOMED]
        options = [*PROTECT, "--service=agent", f"--executable={PROGRAM}", *typed]
        if self.command("install", options, restarts, interruption) and self.pid:
            assert node.merged([], typed).items() <= self.settings.items(), (
                "the new settings are not in force"
            )
            assert any(name.endswith(".memory") for name in self.settings), "no memory is reserved"

    def uninstall(self):
        if self.command("uninstall", [], self.random.random() < 0.7, self.interruption()) and self.pid:
            assert not any(name.endswith(".pid") for name in self.settings), (
                "the kubelet still has kubeslice's settings"
            )

    def interruption(self):
        signal = self.random.choice(["SIGKILL", "SIGTERM", "SIGINT"])
        moment = self.random.choice(
            [("write", self.random.randint(1, 12)), ("line", self.random.randint(1, 4))]
        )
        return (signal, *moment) if self.random.random() < 0.3 else None

    def command(self, name, options, restarts, interruption):
        """Returns whether it restarted with success."""
        words = [name, *options, *["--restart"] * restarts]
        files, pid, services = node.files(), self.pid, self.running_services()
        result = node.kubeslice(*words, interruption=interruption)
        self.note(*words[1:], interruption or "", f"-> {result.status}\n{result.output}")
        assert "Traceback" not in result.output, "it crashed"
        self.check_start(is_by_kubeslice=True, must_run=bool(pid) or (restarts and not result.status))
        if result.status == 0:
            assert self.running_services() >= services, "a restarted service is down"
            files, pid = node.files(), self.pid
            again = node.kubeslice(*words)
            assert (again.status, node.files(), node.running_kubelet()) == (0, files, pid), (
                f"a second run did something:\n{again.output}"
            )
        elif not interruption:
            assert DOOMED in words or re.search(FAIR_FAILURES, result.output), "it failed for no fair cause"
            is_refusal = "Restarting" not in result.output
            assert not is_refusal or (node.files(), self.pid) == (files, pid), "a refusal changed something"
        return restarts and result.status == 0

    def running_services(self):
        states = systemctl("is-active", "containerd", "agent").split()
        return {number for number, state in enumerate(states) if state == "active"}

    def restart(self):
        self.is_stopped = False
        systemctl("restart", KUBELET)
        self.check_start()

    def reboot(self):
        self.is_stopped, self.gibibytes = False, self.random.choice([self.gibibytes, self.gibibytes, 4, 16])
        self.note(f"with {self.gibibytes}Gi")
        node.reboot(self.gibibytes)
        self.check_start()

    def edit_config(self):
        self.config = self.random.choice(CONFIGS)
        self.note(self.config)
        node.write_input(self.config, self.flags)

    def edit_flags_and_unit(self):
        self.flags, moves_kubelet = self.random.choice(FLAGS), self.random.random() < 0.5
        self.note(self.flags, "with a moved kubelet" * moves_kubelet)
        node.write_input(self.config, self.flags)
        node.write_unit(self.shape, self.flags, moves_kubelet=moves_kubelet)

    def change_pods(self):
        """The kubelet admits a pod that fits in its allocatable."""
        room = self.allocatable(self.settings) - sum(self.pods.values()) if self.pid else 0
        if room > 0 and self.random.random() < 0.85:
            self.pods[f"p{len(self.log)}"] = self.random.choice([room, room, min(room, 100)])
        else:
            self.pods = {}
        self.note(self.pods)
        node.set_pods(self.pods)

    def disturb_a_daemon(self):
        stop_kubelet, crash_kubelet = f"stop {KUBELET}", f"kill --signal=KILL {KUBELET}"
        self.note(action := self.random.choice([stop_kubelet, crash_kubelet, "stop containerd", "agent"]))
        node.sh("touch /run/fails" if action == "agent" else f"systemctl --user {action}")
        self.is_stopped |= action == stop_kubelet
        while KUBELET in action and self.pid:
            self.pid = node.running_kubelet()
        self.take(*self.some_of(self.random.choice([History.install, History.install, History.uninstall])))

    def lose_the_program_for_a_while(self):
        PROGRAM.unlink()
        meanwhile = [History.change_pods, History.edit_flags_and_unit, History.edit_config, History.install]
        start = self.random.choice([History.reboot, History.restart])
        self.take(*self.some_of(self.random.choice(meanwhile), start, History.change_pods))
        node.put_program_back()
        self.log.append("the program is back")

    def fill_the_disk_for_a_while(self):
        node.fill_disk()
        meanwhile = self.random.choice([History.edit_config, History.install, History.uninstall])
        self.take(*self.some_of(meanwhile, self.random.choice([History.reboot, History.restart])))
        node.empty_disk()
        self.log.append("the disk has room again")

    def allocatable(self, settings):
        reserved = (settings.get(f"{kind}Reserved.memory", "0") for kind in ("kube", "system"))
        return self.gibibytes * 1024 - 100 - sum(int(amount.removesuffix("Mi")) for amount in reserved)

    def check_start(self, *, is_by_kubeslice=False, must_run=True):
        """If the kubelet has started anew, holds what it got against the pods and the node's own settings."""
        earlier, self.pid = self.pid, node.running_kubelet()
        assert self.pid or self.is_stopped or not must_run, "the kubelet is down"
        if self.pid in (None, earlier):
            return
        self.settings, own = node.settings_of(self.pid), node.merged([self.config], self.flags)
        self.note(f"=> {self.settings}")
        # Nothing can take a drop-in out of the kubelet's own folder while the program is gone.
        is_helpless = self.shape == "own folder" and not PROGRAM.exists()
        left, requested = self.allocatable(self.settings), sum(self.pods.values())
        if requested > left:
            assert not (is_by_kubeslice and earlier), "kubeslice's restart has cost a pod"
            assert left >= self.allocatable(own) or is_helpless, "kubeslice's setting has cost a pod"
            self.pods = {}
        node.set_pods(self.pods)
        outranked = [name for name, value in own.items() if self.settings.get(name) != value]
        if outranked and not is_helpless:
            assert self.typed >= set(outranked), f"{outranked} did not reach the kubelet"
            said = node.kubeslice("check", "--explain").output.splitlines()
            for name in outranked:
                assert any(name in line and "outrank" in line for line in said), f"check is silent on {name}"


WEIGHTS = {
    History.install: 3,
    History.uninstall: 2,
    History.restart: 1,
    History.reboot: 1,
    History.edit_config: 3,
    History.edit_flags_and_unit: 2,
    History.change_pods: 4,
    History.disturb_a_daemon: 2,
    History.lose_the_program_for_a_while: 2,
    History.fill_the_disk_for_a_while: 1,
}


def main(seeds):
    node.prepare()
    failures = 0
    for seed in seeds:
        history = History(seed)
        try:
            history.play()
        except AssertionError as failure:
            failures += 1
            print(f"History {seed} failed: {failure}", *history.log, "", sep="\n  ", flush=True)
    print(f"{failures} of {len(seeds)} histories failed, from seed {seeds[0]}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(list(map(int, sys.argv[1:]))))
