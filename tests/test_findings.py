"""docs/findings.md lists the codes of the whole package, and no others."""

import ast
import re
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
MAKERS = re.compile(r"error|warning|info|Finding|report|faults\.(reject|warn)")


def first_of(node):
    """The strings that an expression can give, or that can stand first in the tuple that it gives."""
    if isinstance(node, ast.IfExp):
        return first_of(node.body) | first_of(node.orelse)
    if isinstance(node, ast.Tuple):
        return first_of(node.elts[0])
    return {node.value} if isinstance(node, ast.Constant) and isinstance(node.value, str) else set()


def codes_in(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and node.args and MAKERS.fullmatch(ast.unparse(node.func)):
            yield from first_of(node.args[0])
        elif isinstance(node, ast.Assign) and re.match(r"\(?code\b", ast.unparse(node.targets[0])):
            yield from first_of(node.value)


def test_every_code_is_documented_once():
    sources = [file.read_text() for file in (CHECKOUT / "kubeslice").rglob("*.py")]
    used = {code for source in sources for code in codes_in(source) if " " not in code}
    listed = re.findall(r"^\| `([a-z0-9-]+)` \|", (CHECKOUT / "docs/findings.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(used)
