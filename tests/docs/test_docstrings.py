"""Every public name has help, the examples in it run, and the API page is made from it."""

import dataclasses
import doctest
import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import burn_telemetry as bt
from burn_telemetry._destinations import BUILT_IN
from burn_telemetry.integrations import wandb
from burn_telemetry.integrations.tensorboard import SummaryWriter
from tests.docs.pages import run_page

api = importlib.import_module("docs.api")
ENTRIES = api.everything()
# The page leaves out the classes that follow W&B's, but they have help too.
STAND_INS = [
    each
    for entry in api.entries(
        " ".join(f"integrations.wandb:{name}" for name in wandb.__all__ if name[0].isupper())
    )
    for each in (entry, *entry.members())
]
WITH_EXAMPLES = {entry.title: entry for entry in ENTRIES if "Example:" in entry.doc}


def test_the_page_is_what_make_reference_writes():
    assert api.PAGE.read_text(encoding="utf-8") == api.render()


def test_the_page_has_an_entry_for_each_export():
    titles = {entry.title for entry in ENTRIES}
    modules = {"bt": "", "records": "records", "testing": "testing"}
    wanted = {f"{short}.{name}" for short, at in modules.items() for name in api.exported(at)}
    assert wanted - titles == {"records.Record"}


def test_each_has_a_docstring():
    assert [entry.title for entry in ENTRIES + STAND_INS if not entry.doc] == []


def test_each_argument_is_explained():
    missing = []
    for entry in ENTRIES + STAND_INS:
        names = {re.match(r"\**(\w*)", each)[1] for each in entry.parameters()} - {""}
        if entry.title == "bt.Run":
            names = {"destinations", "dir", "name", "config"}  # options.md explains the others
        explained = re.findall(r"^    \**(\w[\w, ]*):", entry.doc, re.MULTILINE)
        names -= {name for line in explained for name in line.split(", ")}
        missing += [f"{entry.title}: {name}" for name in sorted(names)]
    assert missing == []


@pytest.mark.parametrize("name", ["Destination", *BUILT_IN.values()])
def test_a_destination_explains_its_options_as_the_options_page_does(name):
    kind, shared = getattr(bt, name), dataclasses.fields(bt.Destination)
    own = [f for f in dataclasses.fields(kind) if kind is bt.Destination or f not in shared]
    wanted = " ".join(f"{field.name}: {field.metadata['doc']}" for field in own if field.init)
    assert kind.__doc__.partition("Args:")[2].split() == wanted.split()


def test_the_main_ones_have_an_example():
    main = {"bt.start", "bt.Run", "run.log", "run.log_artifact", "bt.load", "bt.load_sweep"}
    assert main <= set(WITH_EXAMPLES)


@pytest.mark.slow
def test_the_example_that_opens_the_page_runs():
    assert list(run_page(api.PAGE).values()) == ["0.25\n"]


@pytest.mark.parametrize("title", WITH_EXAMPLES)
def test_the_example_runs(title):
    with bt.Run(dir="runs/a") as stored:
        for loss in (1.0, 0.5, 0.25):
            stored.log({"loss": loss})
    names = {"bt": bt, "np": np, "Path": Path, "cfg": {"lr": 0.1}}
    names |= {"wandb": wandb, "SummaryWriter": SummaryWriter}
    example = doctest.DocTestParser().get_doctest(WITH_EXAMPLES[title].doc, names, title, None, 0)
    if example.examples[0].source.startswith(("run = ", "with bt.", "with Summary")):
        result = doctest.DocTestRunner().run(example)
    else:
        with bt.Run(dir="runs/open") as example.globs["run"]:
            result = doctest.DocTestRunner().run(example)
    assert (result.failed, result.attempted > 0) == (0, True)
