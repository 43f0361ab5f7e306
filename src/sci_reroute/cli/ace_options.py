"""The arguments and options that the commands of `reroute ace` share."""

from enum import StrEnum
from typing import Annotated, Any

import typer


class Form(StrEnum):
    zonal = "zonal"
    paper = "paper"
    standard = "standard"


class Ocean(StrEnum):
    prescribed = "prescribed"
    slab = "slab"


class Speed(StrEnum):
    default = "default"
    half = "half"
    off = "off"


def option(text: str, default: str | bool = True) -> Any:
    return typer.Option(help=text, show_default=default)


Checkpoint = Annotated[
    str, typer.Argument(help="A checkpoint file, the folder of a fine-tune, or a Hugging Face name.")
]
Runs = Annotated[
    list[str], option("A run: a folder of netCDF files, a file, a zarr store or a URL. Repeat for more.")
]
Forcing = Annotated[str, option("The forcing: a folder of netCDF files, a file, a zarr store or a URL.")]
Initial = Annotated[str | None, option("A file or store of starting states.", "the state in --data")]
Starts = Annotated[list[str] | None, option("A starting date. Repeat for an ensemble.", "all in --initial")]
Monthly = Annotated[int | None, option("Start this many times, a month apart, from --start.")]
Steps = Annotated[int | None, option("How many steps to take.", "until the forcing ends")]
Days = Annotated[int | None, option("How many days to run, in place of --steps.")]
OceanOption = Annotated[Ocean | None, option("The ocean.", "the checkpoint's")]
Trust = Annotated[bool, typer.Option("--trust", help="Open checkpoints that hold code, and run that code.")]
Reference = Annotated[str | None, option("The CO2 to pin, as in 350ppm.", "the checkpoint's mean")]
FormOption = Annotated[
    Form,
    option("zonal: by latitude, quadratic in log CO2. paper: global, linear. standard: needs no RRTMG."),
]
Acceleration = Annotated[Speed, option("off runs the network exactly as fme wrote it.")]
Updates = Annotated[int, option("Optimiser steps.")]
Memory = Annotated[float | None, option("Gigabytes that training may use on a device.", "all that it has")]
AS_TRAINED = "as ReRoute last trained it, or "
Horizon = Annotated[int | None, option("Steps in each training window.", AS_TRAINED + "2")]
Co2 = Annotated[
    list[str] | None,
    option("historical, year:1940, 560ppm, 4x, 1%, random, or a CSV. Repeat for more.", "historical"),
]
SstOffset = Annotated[float, option("Kelvin added to the prescribed sea surface.")]
SstPattern = Annotated[str | None, option("A file with a map of SST change, or twelve monthly maps.")]
SstPatch = Annotated[
    list[str] | None, option("LAT,LON or LAT,LON,KELVIN of a warm patch. Each is a scenario.")
]
RepeatYears = Annotated[str | None, option("Cycle the forcing through these years, as in 2001-2010.")]
Members = Annotated[int | None, option("Noise members for each start, of a stochastic model.")]
Baseline = Annotated[str | None, option("The unadapted checkpoint, to run beside it.")]
SpinUp = Annotated[float, typer.Option(metavar="DAYS", help="Leave the start out of the time means.")]
Levels = Annotated[
    list[float] | None, option("Also write the means on this pressure, in hPa. Repeat for more.")
]
Years = Annotated[str | None, option("Years to train on, as in 1940-1995,2011.", "Ai2's")]
ValidationYears = Annotated[str | None, option("Years to validate on.", "Ai2's")]
Report = Annotated[bool, option("Write report.html.")]
