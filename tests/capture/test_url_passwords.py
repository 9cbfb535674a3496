"""Passwords that hold the characters at which a URL's parts end."""

import pytest

from burn_telemetry._capture.redact import Redactor


@pytest.mark.parametrize("password", ["head@/tail", "a/b@/tail", "a@/b@/tail", "tail@/", "@/tail"])
def test_a_password_with_an_at_sign_and_a_slash_is_hidden_whole(password):
    assert Redactor().text(f"pg://me:{password}@db/x") == "pg://me:***@db/x"


def test_an_address_without_a_host_keeps_its_path():
    assert Redactor().text("pg://me:hunter22@/x?host=/run/pg") == "pg://me:***@/x?host=/run/pg"
