"""Lists and misplaced keys in YAML mean what their author thinks, or are refused with the cause."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._model.options import as_list

GLOBS = st.from_regex(r"[a-z/*]{1,4}(\[[a-c],[x-z]\])?", fullmatch=True)


@given(st.lists(GLOBS, max_size=4), st.sampled_from([",", ", ", " , ", "; ", "\n"]), st.booleans())
def test_a_list_in_one_string_is_that_list(items, separator, trailing):
    assert as_list(separator.join(items) + separator * trailing) == items


def test_a_url_and_the_items_of_a_real_list_stay_whole():
    assert as_list("mailto://host?to=a,b") == ["mailto://host?to=a,b"]
    assert bt.Memory(include=["a,b"]).include == ("a,b",)


def test_lists_with_commas_in_yaml(app):
    config = """
        defaults: [_self_, logger: memory]
        logger:
          memory:
            include: train/loss, val/*
        telemetry:
          tags: a, b
    """
    app.write("config", config)

    def train(cfg):
        app.runs.append(run := bt.start(cfg))
        run.log({"train/loss": 1.0, "val/acc": 2.0, "lr": 3.0})

    app.run(task=train)
    assert app.runs[0].destinations["memory"].history.last == {"train/loss": 1.0, "val/acc": 2.0}
    assert list(bt.load(app.runs[0].dir).tags) == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "home"),
    [
        ("defaults: [jsonl]\nlevel: epoch", "logger.jsonl.level"),
        ("defaults: [jsonl]\nlevel: Epoch\nevery: 5", "logger.jsonl.level"),
        ("defaults: [jsonl]\nredact: [mrn]", "telemetry.redact"),
        ("defaults: [jsonl]\nclose_timeout: 5", "telemetry.close_timeout"),
        ("# @package _global_\ndefaults: [jsonl]\nlevel: epoch", "logger.jsonl.level"),
        ("# @package _global_\ndefaults: [jsonl]\nredact: mrn", "telemetry.redact"),
        ("# @package _global_\ndefaults: [jsonl]\ntelemetry: {include: a}", "logger.jsonl.include"),
    ],
)
def test_a_misplaced_option_is_refused_with_its_place(app, text, home):
    app.write("logger/mine", text)
    assert f"is not an option: write {home}" in app.run("logger=mine", code=1)
    assert not app.runs


def test_a_misplaced_option_that_could_be_the_apps_own_gets_a_notice(app):
    app.write("logger/mine", "defaults: [jsonl]\nproject: p")
    assert "logger.project is not an option: write telemetry.project" in app.run("logger=mine")


def test_the_apps_own_keys_of_the_same_names_are_left_alone(app):
    app.write("config", "logger: {level: INFO, project: p, every: 5}\nlevel: epoch\nexclude: [a]")
    assert "burn-telemetry" not in app.run("logger=memory")
