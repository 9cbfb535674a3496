"""Running the code of a Markdown page, in order, in the current folder.

| block | what happens |
|---|---|
| any, with a first line such as `# conf/config.yaml` | it is saved as that file |
| `python` | it runs as a script |
| `sh` or `bash` | it runs in bash, and every command must succeed |
| any, after the line `<!-- not run -->` | nothing, as for installs and viewers |
| others | nothing |
"""

import inspect
import os
import re
import sys
from pathlib import Path

from tests.programs import program, python

_BLOCK = re.compile(r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FILE = re.compile(r"# ([\w./-]+\.\w+)\n")


def run_page(page, env=None):
    """Returns what each block that ran has printed, by the block's text."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {"PATH": path, "COLUMNS": "120", **(env or {})}
    printed = {}
    for skipped, language, text in _BLOCK.findall(Path(page).read_text()):
        if skipped:
            continue
        if named := _FILE.match(text):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(text)
        elif language == "python":
            Path("block.py").write_text(text)
            printed[text] = python("block.py", env=env)
        elif language in ("sh", "bash"):
            printed[text] = program("bash", "-euo", "pipefail", "-c", text, env=env)
    assert printed, f"{page} has nothing to run"
    return printed


def explained(kind):
    """The attributes, methods and properties of a class that `help` explains."""
    listed = re.findall(r"^    (\w[\w, ]*):", inspect.getdoc(kind), re.MULTILINE)
    members = inspect.getmembers(kind, lambda m: inspect.isfunction(m) or isinstance(m, property))
    return {name for line in listed for name in line.split(", ")} | {
        name for name, member in members if member.__doc__
    }
