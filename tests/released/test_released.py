"""A program that follows the manual keeps working."""

import pytest

from tests.programs import python
from tests.released import program


@pytest.mark.slow
def test_a_program_that_uses_the_api_hydra_and_the_commands():
    python(program.__file__, "use_the_api", "use_hydra", "use_the_commands")


@pytest.mark.slow
def test_a_program_that_uses_the_adapters():
    program.use_the_adapters()
