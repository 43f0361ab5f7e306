"""Every public call has an example in its docstring, which runs by itself in an empty folder."""

import doctest
import importlib.util
import shutil
from operator import attrgetter

import pytest

import sci_reroute as rr
from sci_reroute.climate import cyclones
from sci_reroute.data import files

METHODS = [f"Emulator.{name}" for name in vars(rr.Emulator) if name.startswith("from_")]
METHODS += ["Answer.interval_of", "Answer.report"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_example(module, name):
    call, said = attrgetter(name)(module), []
    example = doctest.DocTestParser().get_doctest(call.__doc__ or "", {}, name, None, 0)
    assert any(line.want for line in example.examples), f"{name} has no example that shows a result"
    doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=said.append)
    assert not said, "".join(said)


@pytest.mark.parametrize("name", [name for name in rr.__all__ if name != "ace"] + METHODS)
def test_the_library(name):
    run_example(rr, name)


@pytest.mark.parametrize("name", ["read_table", "write_table"])
def test_tables(name):
    run_example(files, name)


@pytest.mark.parametrize("name", cyclones.__all__)
def test_cyclones(name):
    from cyclones.storms import climate, world

    world().to_netcdf("run.nc")
    for seed, path in enumerate(["era5.csv", "ace2.csv"]):
        cyclones.write_tracks(climate(range(2001, 2006), 20, seed), path)
    run_example(cyclones, name)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    from ace.families import write_checkpoint
    from ace.test_page import write_repository

    folder = tmp_path_factory.mktemp("ace")
    write_repository(folder / "era5", write_checkpoint(folder / "era5.tar", "era5"))
    return folder / "era5"


@pytest.mark.skipif(not importlib.util.find_spec("fme"), reason="needs the ace extra")
@pytest.mark.parametrize("name", rr.ace.__all__)
def test_ace(name, repository):
    shutil.copytree(repository, "era5")
    run_example(rr.ace, name)
