"""Seeded random units, drop-ins and environment files that override one another."""

import random

from kubeslice.config.services import kubelet_of
from kubeslice.errors import InputError
from kubeslice.kernel.machine import Machine
from kubeslice.kubelet.unit_files import UnitFiles

NAMES = ["KUBELET_ARGS", "KUBELET_EXTRA_ARGS", "A", "SIZE", "low_case"]
FLAGS = [
    "--v=2",
    "--max-pods=58",
    "--max-pods 7",
    "--kube-reserved=cpu=200m,memory=1Gi",
    "--eviction-hard=memory.available<5%,nodefs.available<10%%",
    "--eviction-soft=memory.available<10%",
    "--node-labels=a=b#c",
    "--x=a;b",
    "1Gi",
]
ODDITIES = [
    "it's",
    "'a b'",
    '"a b"',
    r"a\ b",
    r"a\\b",
    r"\x41",
    r"\s",
    r"\q",
    r"\"",
    "$A",
    "${A}",
    "$$",
    "#",
    "''",
]
# The stand-in runs under sh, so that no process on this machine has the kubelet's name.
STAND_IN = """printf '%s\\0' "$@"\n"""


class RandomUnit:
    def __init__(self, seed, scratch, unit_folders):
        self.random = random.Random(seed)
        self.name = f"case{seed}-kubelet.service"
        self.files = {}
        self.output = scratch / f"{seed}.out"
        self._scratch = scratch
        self._environment_files = [scratch / f"{seed}-{letter}.env" for letter in "abc"]
        for path in self.random.sample(self._environment_files, self.random.randint(1, 3)):
            self.files[path] = self._lines(self._environment_line, 0, 5)

        head = "[Unit]\nDefaultDependencies=no\n[Service]\nType=oneshot\n"
        head += f"StandardOutput=truncate:{self.output}\n"
        self.files[unit_folders[-1] / self.name] = (
            f"{head}{self._command()}\n{self._lines(self._unit_line, 0, 5)}"
        )
        for _ in range(self.random.randint(0, 4)):
            owner = self.pick(self.name, self.name, f"case{seed}-.service")
            file = self.pick(
                "10-a.conf", "20-b.conf", "9.conf", "override.conf", "x.conf.bak", ".hidden.conf"
            )
            section = self.pick(*["[Service]\n"] * 9, "")
            self.files[self.pick(*unit_folders) / f"{owner}.d/{file}"] = section + self._lines(
                self._unit_line, 1, 4
            )
        for path, text in self.files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.replace("\n", self.pick(*["\n"] * 9, "\r\n")).encode())

    def pick(self, *choices):
        return self.random.choice(choices)

    def as_systemd_ran_it(self):
        """The stand-in's arguments, or None if systemd did not start it."""
        printed = self.output.read_bytes().decode() if self.output.exists() else ""
        return printed.split("\0")[:-1] or None

    def as_kubeslice_reads_it(self, unit_files):
        try:
            service, _, absent = unit_files.read_service(self.name)
        except InputError:
            return None
        command = None if absent else kubelet_of(service)
        return command and [word.text for word in command.arguments]

    def _lines(self, make, fewest, most):
        return "".join(f"{make()}\n" for _ in range(self.random.randint(fewest, most)))

    def _words(self, choices, separators=(" ", " ", " ", "  ", "\t", " \\\n  ")):
        words = [self.pick(*choices) for _ in range(self.random.randint(0, 4))]
        return "".join(self.pick(*separators) + word for word in words)

    def _value(self):
        return self._words(FLAGS * 5 + ODDITIES)[1:]

    def _command(self):
        uses = [
            form.format(name)
            for name in NAMES
            for form in ("${}", "${}", "${{{}}}", "--m=${{{}}}x", "--n=${}")
        ]
        separators = (
            *[" "] * 12,
            *[" \\\n  "] * 5,
            " \\\n# --max-pods=1 \\\n ",
            " \\\n; x\n",
            " \\ \n",
            "\n ",
        )
        program = self.pick(
            *["/bin/sh"] * 6, "-/bin/sh", ":/bin/sh", "@/bin/sh sh", "/usr/bin/nice -n 1 /bin/sh"
        )
        arguments = self._words(uses * 2 + FLAGS * 3 + ODDITIES, separators) + self._words(uses, separators)
        return f"ExecStart={program} {self._scratch}/kubelet --first{arguments}"

    def _assignment(self):
        name, value = self.pick(*NAMES), self._value()
        return self.pick(
            f'"{name}={value}"',
            f'"{name}={value}"',
            f"'{name}={value}'",
            f'{name}="{value}"',
            f"{name}={value}",
        )

    def _unit_line(self):
        file = self.pick(*self._environment_files)
        return self.pick(
            *[f"Environment={self._assignment()}"] * 4,
            f" Environment = {self._assignment()} {self._assignment()}",
            *[f"EnvironmentFile=-{file}"] * 4,
            self.pick(f"EnvironmentFile={file}", f"EnvironmentFile=-{str(file)[:-5]}*.env"),
            self.pick("Environment=", "EnvironmentFile=", f"UnsetEnvironment={self.pick(*NAMES)}"),
            *[f"ExecStart=\n{self._command()}"] * 2,
            f"{self.pick('#', ';', '  #')}Environment={self._assignment()}",
            self.pick("", "[Install]", "[Service]"),
        )

    def _environment_line(self):
        name, value = self.pick(*NAMES), self._value()
        # Whether a backslash continues a comment depends on systemd's version, so these have none.
        comment = f"{self.pick('#', ';', ' #')}{name}=--max-pods=1 don't"
        return self.pick(
            *[f"{name}={value}", f'{name}="{value}"'] * 3,
            f"{name}='{value}'",
            f" {name} = {value} ",
            f'{name}="{value}" {self._value()}',
            f'{name}="--v=2\n{value}"',
            self.pick(f"export {name}={value}", f"{name}=", "OWNER=the team's nodes", name, ""),
            comment,
        )


def disagreements(seeds, scratch, unit_folders, systemctl):
    """Let systemd start each unit. Returns the cases that kubeslice reads otherwise, and how many ran."""
    (scratch / "kubelet").write_text(STAND_IN)
    cases = [RandomUnit(seed, scratch, unit_folders) for seed in seeds]
    systemctl("daemon-reload")
    for start in range(0, len(cases), 50):
        systemctl("start", *(case.name for case in cases[start : start + 50]))
    unit_files = UnitFiles(Machine(), [str(folder) for folder in unit_folders])
    results = [(case, case.as_systemd_ran_it(), case.as_kubeslice_reads_it(unit_files)) for case in cases]
    wrong = [
        {"systemd": real, "kubeslice": read, **case.files} for case, real, read in results if real != read
    ]
    return wrong, sum(real is not None for _, real, _ in results)
