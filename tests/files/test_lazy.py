"""What ReRoute assumes of xarray's private parts, all of which are in data/files/lazy.py."""

import pickle
import re
from pathlib import Path

import numpy as np
import xarray as xr

import sci_reroute
from sci_reroute.data.files.lazy import elementwise, is_in_memory

VALUES = xr.Variable(("time", "x"), np.arange(12).reshape(4, 3), {"units": "K"})


def test_only_the_window_is_computed():
    seen = []
    lazy = elementwise(lambda values: seen.append(values.shape) or -values, VALUES)
    assert is_in_memory(VALUES) and not is_in_memory(lazy) and not seen
    assert lazy.isel(time=[3, 1], x=[0, 2]).values.tolist() == [[-9, -11], [-3, -5]]
    assert seen == [(2, 2)]
    assert is_in_memory(lazy.compute())


def test_a_lazy_variable_is_pickled_and_assigned_to():
    lazy = pickle.loads(pickle.dumps(elementwise(np.add, VALUES, VALUES)))
    lazy[0, 0] = -1
    assert lazy[0].values.tolist() == [-1, 2, 4]
    assert lazy.attrs == {"units": "K"}


def test_no_other_module_reaches_into_xarray():
    private = re.compile(
        r"xarray\.(core|coding|backends\.\w+ import)|\._in_memory|variable\._data|data\._close"
    )
    users = [p.name for p in Path(sci_reroute.__file__).parent.rglob("*.py") if private.search(p.read_text())]
    assert users == ["lazy.py"]
