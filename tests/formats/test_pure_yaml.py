"""The one file has no libyaml, and has to read a node's files just as the installed package does."""

from pathlib import Path

import pytest
import yaml

from kubeslice.errors import InputError
from kubeslice.formats import yaml_json
from kubeslice.formats.yaml_json import PureLoader

CHECKOUT = Path(__file__).parents[2]
TEXTS = [
    "a:\t1\n",
    "a: 1\t# comment\nb: x\ty\t\n",
    'a: "x\ty"\nb: |\n  x\ty\n',
    'a: "x\\\ty"\n',
    '{\n\t"a": {\n\t\t"b":\t[1,\t2]\n\t}\n}\n',
    "a:\n\tb: 1\n",
    "a: 1\r\nb:\t2\r\n",
    "a: &x\t{b: 1}\nc:\t*x\n",
    "a: [1\n",
    "a: \x01\n",
    "a: " + "[" * 200 + "]" * 200,
    *(file.read_text() for file in sorted(CHECKOUT.glob("tests/recordings/*/kubelet.yaml"))),
]


def outcome(text):
    try:
        return [(document, document.lines) for document in yaml_json.parse_documents(text, "file")]
    except InputError as failure:
        return [(finding.code, finding.message.split()[0]) for finding in failure.findings]


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_it_agrees_with_libyaml(text, monkeypatch):
    monkeypatch.setattr(yaml_json, "_LOADER", yaml.CSafeLoader)
    expected = outcome(text)
    monkeypatch.setattr(yaml_json, "_LOADER", PureLoader)
    assert outcome(text) == expected
