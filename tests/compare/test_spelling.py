import contextlib

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from burn_telemetry._compare.spelling import parse_values, spelled

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a1e.,'\"\\ []{}:=*é"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=5,
)


def by_hydra(text):
    return OverridesParser.create().parse_overrides([f"key={text}"])[0].value()


@given(VALUES)
def test_what_we_spell_is_read_back_by_hydra_and_by_us(value):
    text = spelled(value)
    assert repr(by_hydra(text)) == repr(parse_values(text)[0]) == repr(value)


@pytest.mark.parametrize(
    "text",
    [
        *("1e-3", "1E3", "1_000", "007", "1.", ".5", "-inf", "NaN", "+1", "1e", "1.2.3", "0x10"),
        *(
            "NULL",
            "True",
            "none",
            "a b",
            r"a\,b",
            "/data/a-1.pt",
            "'1'",
            '"it\'s"',
            "[]",
            "[ 1, a ]",
        ),
        *("{a: 1, b: [null]}", "${a.b}", r"'a\\'", "s3://b/k"),
    ],
)
def test_values_as_people_type_them_mean_what_they_do_in_hydra(text):
    assert repr(parse_values(text)) == repr([by_hydra(text)])


@given(st.text("a1,'\"\\ []{}():$"))
def test_any_text_is_parsed_or_refused(text):
    with contextlib.suppress(ValueError):
        assert len(parse_values(text)) <= text.count(",") + 1
