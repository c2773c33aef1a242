"""The source, docs/findings.md and the tests of this package agree on each code and its severities.

A test counts by a tuple that starts with the code and the severity: a table's row, or what it asserts.
The source does not show which codes reach a `with_severity`, so only a test ties those to the manual.
"""

import ast
import gc
import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
SEVERITIES = ("error", "warning", "info")
# The functions that make a finding, each with the severity that it gives. None if that is decided elsewhere.
MAKERS = {
    **{severity: severity for severity in SEVERITIES},
    "faults.reject": "error",
    "faults.warn": "warning",
    "report": None,
    "Finding": None,
}


def nodes_in(files):
    gc.collect()  # Python 3.11 fails in ast.parse if an earlier test's garbage logs a traceback meanwhile.
    return (node for file in files for node in ast.walk(ast.parse(file.read_text())))


def strings_of(node):
    """The strings that an expression can give, or that can stand first in the tuple that it gives."""
    if isinstance(node, ast.IfExp):
        return strings_of(node.body) | strings_of(node.orelse)
    if isinstance(node, ast.Tuple):
        return strings_of(node.elts[0])
    return {node.value} if isinstance(node, ast.Constant) and isinstance(node.value, str) else set()


def in_source():
    """Each code with its severity, or with None where only running the code would tell."""
    for node in nodes_in((CHECKOUT / "kubeslice").rglob("*.py")):
        if isinstance(node, ast.Call) and node.args and (maker := ast.unparse(node.func)) in MAKERS:
            severities = strings_of(node.args[1]) if maker == "Finding" else ()
            for code in (code for code in strings_of(node.args[0]) if " " not in code):
                yield from ((code, severity) for severity in severities or [MAKERS[maker]])
        elif isinstance(node, ast.Assign) and re.match(r"\(?code\b", ast.unparse(node.targets[0])):
            yield from ((code, None) for code in strings_of(node.value))


def rows_of_manual():
    return re.findall(r"(?m)^\| `([a-z0-9-]+)` \|([^|]*)\|", (CHECKOUT / "docs/findings.md").read_text())


def in_manual():
    return {(code, word) for code, cell in rows_of_manual() for word in SEVERITIES if word in cell}


def in_tests():
    for node in nodes_in(set(Path(__file__).parent.glob("test_*.py")) - {Path(__file__)}):
        words = (
            [getattr(item, "value", None) for item in node.elts[:2]] if isinstance(node, ast.Tuple) else []
        )
        if len(words) == 2 and isinstance(words[0], str) and words[1] in SEVERITIES:
            yield tuple(words)


def test_the_manual_has_one_row_for_each_code():
    assert sorted(code for code, _ in rows_of_manual()) == sorted({code for code, _ in in_source()})


def test_the_manual_has_each_severity_that_the_source_names_or_a_test_provokes():
    assert {
        (code, severity) for code, severity in [*in_source(), *in_tests()] if severity
    } - in_manual() == set()


def test_a_test_provokes_each_severity_that_the_manual_has():
    assert in_manual() - set(in_tests()) == set()
