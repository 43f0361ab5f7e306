"""CO2 tables in the layouts that NOAA and RCMIP publish, with invented values."""

import numpy as np
import pytest
import xarray as xr

from sci_reroute import ReRouteError
from sci_reroute.climate.scenarios import co2_scenario
from sci_reroute.data.time.calendars import parse_date

MID_YEARS = ["2000-07-01", "2001-07-01", "2002-07-01"]
MID_MONTHS = ["2001-01-16", "2001-02-16", "2001-03-16"]
RCMIP = """\
Model,Scenario,Region,Variable,Unit,Activity_Id,Mip_Era,1999,2000,2001,2002
toy,ssp1,World,Atmospheric Concentrations|CH4,ppb,input4MIPs,CMIP6,1790,1800,1810,1820
toy,ssp1,World|Northern Hemisphere,Atmospheric Concentrations|CO2,ppm,input4MIPs,CMIP6,1,2,3,4
toy,ssp1,World,Atmospheric Concentrations|CO2,ppm,input4MIPs,CMIP6,400,401,402,403
toy,ssp5,World,Atmospheric Concentrations|CO2,ppm,input4MIPs,CMIP6,,410,,430
"""


@pytest.fixture
def ppm(tmp_path):
    def read(content, days, choice=""):
        (tmp_path / "co2.txt").write_text(content)
        dates = np.array([[parse_date(day, "360_day") for day in days]])
        return (
            1e6
            * co2_scenario(f"{tmp_path}/co2.txt{choice}", xr.DataArray(), np.ones(dates.shape), dates, 0)[0]
        )

    return read


@pytest.mark.parametrize(
    "content",
    [
        "# CO2, abbreviated as ppm\nyear,mean,unc\n2000,410,0.2\n2001,420,0.2\n2002,430,0.2\n",
        "# Use of these data is free\n#\n# year  mean  unc\n 2000 410.00 0.12\n 2001 -99.99 0.12\n 2002 430.00 0.12\n",
        "Model,Scenario,Region,Variable,Unit,2000,2001,2002\ntoy,high,World,CO2,ppm,410,420,430\n"
        "toy,high,World,CH4,ppb,1800,1810,1820\n",
        "year,CO2 [ppb]\n2000,410000\n2002,430000\n",
        "time [yr],CO2 [1e-6]\n2000,410\n2002,430\n",
    ],
)
def test_annual(ppm, content):
    np.testing.assert_allclose(ppm(content, MID_YEARS), [410, 420, 430])


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("year,month,decimal date,co2", "2001,{0},{1:.3f},{2}"),
        (
            "year,month,decimal date,average,deseasonalized,ndays,sdev,unc",
            "2001,{0},{1:.4f},{2},400,-1,-9.99,-0.99",
        ),
        (
            "#    decimal  monthly  de-season\n#    date  average  alized",
            " 2001 {0} {1:.4f} {2} 400 -1 -9.99 -0.99",
        ),
        ("year,month,co2", "2001,{0},{2}"),
        ("year,month,day,smoothed,trend", "2001,{0},16,{2},400"),
    ],
)
def test_monthly(ppm, header, row):
    rows = [row.format(month, 2001 + (month - 0.5) / 12, 409 + month) for month in (1, 2, 3)]
    np.testing.assert_allclose(ppm("\n".join([header, *rows]), MID_MONTHS), [410, 411, 412], atol=0.07)


def test_a_scenario_or_a_column_is_chosen(ppm):
    with pytest.raises(ReRouteError, match=r"'ssp1', 'ssp5' as in co2\.txt:SCENARIO"):
        ppm(RCMIP, MID_YEARS)
    np.testing.assert_allclose(ppm(RCMIP, MID_YEARS, ":SSP5"), [410, 420, 430])
    np.testing.assert_allclose(
        ppm("year,low,high\n2000,1,410\n2002,1,430\n", MID_YEARS, ":high"), [410, 420, 430]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "time [days],CO2 [ppm]\n0,400\n365,410\n1825,500\n3650,800\n",
            "calendar years or dates.*found days",
        ),
        ("time,CO2\n0,400\n365,410\n1825,500\n3650,800\n", "calendar years or dates"),
        ("year,CO2 [GtC]\n2000,785\n2001,788\n2002,792\n", "found 'GtC'"),
        ("year,CO2 [mg/m3]\n2000,720\n2001,723\n2002,727\n", "found 'mg/m3'"),
        ("date,CO2 [ppm]\n2001-01-01,400\n2001-01-15,420\n", "to cover the run"),
        ("date,CO2 [ppm]\n2001-12-01,800\n2002-06-01,900\n", "to cover the run"),
        ("date,CO2 [ppm]\n2000-01-01,800\n2001-01-01,900\n", "to cover the run"),
        ("# N2O, abbreviated as ppb\nyear,mean,unc\n2001,316,0.2\n2002,317,0.2\n", "another gas"),
    ],
)
def test_what_would_be_misread_is_refused(ppm, content, message):
    with pytest.raises(ReRouteError, match=message):
        ppm(content, ["2001-01-30", "2001-02-10"])
