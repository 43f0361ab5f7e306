import importlib.util

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("fme") else ["*.py"]


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    from ace.families import write_checkpoint

    folder = tmp_path_factory.mktemp("checkpoints")
    return {
        family: write_checkpoint(folder / f"{family}.tar", family) for family in ("era5", "som", "shield")
    }


@pytest.fixture(scope="session")
def models(checkpoints):
    """Shared, so a test that trains must load its own."""
    from sci_reroute import ace

    return {family: ace.load(path) for family, path in checkpoints.items()}


@pytest.fixture(scope="session")
def data():
    from ace.families import make_data

    return make_data()


@pytest.fixture(scope="session")
def data_folder(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    data.isel(time=slice(8)).to_netcdf(folder / "2001-01.nc")
    data.isel(time=slice(8, None)).to_netcdf(folder / "2001-02.nc")
    return folder


@pytest.fixture(scope="session")
def pathway(models):
    """The three families share their layers here, so it fits them all."""
    from sci_reroute import ace

    return ace.co2_pathway(models["era5"], form="standard")


@pytest.fixture
def reroute(capsys):
    """Runs `reroute ace ...`, and returns what it printed."""
    from sci_reroute.cli.ace import app

    def run(*words):
        capsys.readouterr()
        app([str(word) for word in words], standalone_mode=False)
        return capsys.readouterr().out

    return run


@pytest.fixture(autouse=True)
def launcher_leaves_no_trace(monkeypatch):
    """`python -m sci_reroute.ace` owns its process, but the tests call it in theirs."""
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "0")
