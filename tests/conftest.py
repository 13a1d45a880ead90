import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data and reference values, which is not part of the repository."""
    folder = Path(os.environ.get("POSITRA_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set POSITRA_DATA to run the tests on public data")
    return folder


@pytest.fixture(scope="session")
def measured(public_data):
    return public_data / "kinetics"


@pytest.fixture
def run(capsys):
    """Run the command line. Returns its exit status, output and error output."""
    from positra.cli.app import main

    def call(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call
