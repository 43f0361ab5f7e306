import math

import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from sci_reroute.data.units import convert, convert_array
from sci_reroute.errors import ReRouteError


@pytest.mark.parametrize(
    ("text", "units", "expected"),
    [
        ("560 ppm", "mol/mol", 560e-6),
        ("560ppm", "1", 560e-6),
        ("560 ppmv", "1.e-6", 560),
        ("5.6e-4 mol mol-1", "ppm", 560),
        ("1900 ppb", "10^-6", 1.9),
        ("3 ppt", "ppb", 0.003),
        ("40 %", "1", 0.4),
        ("5 g/kg", "kg kg-1", 0.005),
        ("25 degC", "K", 298.15),
        ("\N{MINUS SIGN}40 °F", "degrees Celsius", -40),
        ("300 Kelvin", "C", 26.85),
        ("25 C", "K", 298.15),
        ("2 delta_degC", "K", 2),
        ("60 degC/min", "K s-1", 1),
        ("1 kW/m²", "W m-2", 1000),
        ("1 kW m**-2", "W/m2", 1000),
        ("1 mW.m^-2", "W m⁻²", 0.001),
        ("86.4 kg/m2/day", "kg m-2 s-1", 0.001),
        ("1 mol/(L s)", "mmol L-1 min-1", 60_000),
        ("2 µM", "mol/m3", 0.002),
        ("60 1/min", "s-1", 1),
        ("1013 mb", "hPa", 1013),
        ("36 km per hour", "m s-1", 10),
        ("35 psu", "psu", 35),
        ("0.018", "m2 s-1", 0.018),
        (" -1e-3 ", None, -0.001),
    ],
)
def test_conversion(text, units, expected):
    assert convert(text, units, "x") == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "units", "message"),
    [
        ("560 K", "ppm", "converts to the data's 'ppm', found 'K'"),
        ("560 ppm", None, "the data give no units"),
        ("560 ppm", "kg/kg", "share by mass"),
        ("60 rpm", "Hz", "converts to"),
        ("1 smoots", "m", "'smoots'.* not a known unit"),
        ("1 m", "psu", "'psu'.* not a known unit"),
        ("1 000 ppm", "ppm", "expected a number"),
        ("1,5 K", "K", "expected a number"),
        ("nan", None, "expected a number"),
        ("1e999", None, "finite"),
        ("1e308 km", "mm", "finite"),
        ("9**9**9**9 m", "m", "expected a unit"),
        ("1 m**9**9**9", "m", "expected a unit"),
        ("1 (((m9)9)9)9", "m", "expected a unit"),
        ("1 m/", "m", "expected a unit"),
        ("1 __import__('os')", "m", "expected a unit"),
        ("1 " + "m " * 200, "m", "at most 200 characters"),
    ],
)
def test_refusal(text, units, message):
    with pytest.raises(ReRouteError, match=f"co2: .*{message}"):
        convert(text, units, "co2")


NAMES = "m K degC dB ppm ppt % ° mol kg Ym ym nan inf e _ __class__ dimensionless kdegC"
PIECES = NAMES + " ( ) / * ** ^ . - 0 1 9 ² 1e99"
UNITS = st.lists(st.sampled_from([*PIECES.split(), " "]), max_size=8).map("".join) | st.text(max_size=8)


@settings(max_examples=400)
@given(
    number=st.sampled_from(["", "0", "-2.5 ", "1e300 "]),
    given=UNITS,
    units=st.sampled_from(["1", "K"]) | UNITS,
)
def test_any_text_gives_a_finite_number_or_a_clear_error(number, given, units):
    try:
        assert math.isfinite(convert(number + given, units, "x"))
    except ReRouteError as error:
        assert str(error).startswith("x: ")


def test_arrays_convert_by_their_attribute():
    scenario = xr.DataArray([0, 25], {"time": [1, 2]}, attrs={"units": "degC"})
    expected = xr.DataArray([273.15, 298.15], {"time": [1, 2]}, attrs={"units": "K"})
    xr.testing.assert_identical(convert_array(scenario, "K", "T"), expected)
    assert scenario.attrs == {"units": "degC"}
    assert convert_array(scenario.drop_attrs(), "K", "T").values.tolist() == [0, 25]
    for units in ("m", None):
        with pytest.raises(ReRouteError, match="'degC'"):
            convert_array(scenario, units, "T")
