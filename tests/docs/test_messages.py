"""Each message that the manual quotes is one that the source can give."""

import ast
import re

import pytest

from tests.probes import ROOT

PAGE = (ROOT / "docs/messages.md").read_text()


def text_of(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(text_of(part) or "\0" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


@pytest.fixture(scope="module")
def texts():
    """Every string of the package other than docstrings, with NUL for what is filled in."""
    found = []
    for path in ROOT.glob("burn_telemetry/**/*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        found += [text_of(node) for node in nodes if node not in docstrings]
    return "\n".join(filter(None, found))


def is_given(quoted, texts):
    parts = [re.escape(part.strip()) for part in quoted.split("...")]
    return re.search(".*".join(parts), texts) is not None


def test_each_quoted_message_is_in_the_source(texts):
    rows = re.findall(r"^\| (?!message )", PAGE, re.MULTILINE)
    quoted = re.findall(r"^\| `([^`]+)` \| \S", PAGE, re.MULTILINE)
    assert len(quoted) == len(rows) > 0
    quoted += re.findall(r"^burn-telemetry: (.*)$", PAGE, re.MULTILINE)
    assert [message for message in quoted if not is_given(message, texts)] == []


def test_a_reworded_message_is_noticed(texts):
    assert not is_given("the run with the id ... is already being written", texts)
