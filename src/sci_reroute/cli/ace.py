"""`reroute ace`: from an ACE checkpoint to a CO2 what-if."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from sci_reroute.cli.ace_options import (
    AS_TRAINED,
    Acceleration,
    Baseline,
    Checkpoint,
    Co2,
    Days,
    Forcing,
    Form,
    FormOption,
    Horizon,
    Initial,
    Levels,
    Members,
    Memory,
    Monthly,
    Ocean,
    OceanOption,
    Reference,
    RepeatYears,
    Report,
    Runs,
    Speed,
    SpinUp,
    SstOffset,
    SstPatch,
    SstPattern,
    Starts,
    Steps,
    Trust,
    Updates,
    ValidationYears,
    Years,
    option,
)
from sci_reroute.cli.jobs import DO_NOT_USE_STATUS
from sci_reroute.errors import ReRouteError, require_count
from sci_reroute.trust import DO_NOT_USE

app = typer.Typer(help="Ask Ai2's ACE climate emulators about CO2.", no_args_is_help=True)


@app.command()
def check(
    checkpoint: Checkpoint,
    data: Runs,
    co2: Co2 = None,
    sst_offset: SstOffset = 0,
    sst_pattern: SstPattern = None,
    sst_patch: SstPatch = None,
    ocean: OceanOption = None,
    initial: Initial = None,
    start: Starts = None,
    monthly_starts: Monthly = None,
    steps: Steps = None,
    days: Days = None,
    repeat_years: RepeatYears = None,
    members: Members = None,
    baseline: Baseline = None,
    spin_up: SpinUp = 0,
    years: Years = None,
    validation_years: ValidationYears = None,
    updates: Updates = 10_000,
    batch_size: Annotated[int | None, option("Training windows on one device.", "2, if they fit")] = None,
    horizon: Horizon = None,
    memory: Memory = None,
    scan: Annotated[bool, option("Read all the training data, and not only the ends.")] = True,
    trust: Trust = False,
) -> None:
    """Refuse what finetune or what-if would, and estimate their memory, disk and time."""
    from sci_reroute import ace

    starts = _starts(start, monthly_starts)
    model = _load(checkpoint, trust, ocean)
    estimate = ace.check(
        model,
        data,
        co2=co2 or "historical",
        sst_offset=sst_offset,
        sst_pattern=sst_pattern,
        sst_patches=sst_patch or (),
        initial=initial,
        starts=starts,
        steps=_steps(model, steps, days),
        repeat_years=repeat_years,
        members=members,
        baseline=None if baseline is None else _load(baseline, trust, ocean),
        spin_up_days=spin_up,
        years=years,
        validation_years=validation_years,
        updates=updates,
        batch_size=batch_size,
        horizon=horizon,
        memory=memory,
        scan=scan,
    )
    typer.echo(estimate)


@app.command()
def pathway(
    checkpoint: Checkpoint,
    data: Annotated[list[str] | None, option("A run whose mean state RRTMG gets. Repeat for more.")] = None,
    out: Annotated[Path, option("The file to write.")] = Path("pathway.json"),
    form: FormOption = Form.zonal,
    reference: Reference = None,
    trust: Trust = False,
) -> None:
    """Build the CO2 pathway with RRTMG, on the checkpoint's own layers."""
    from sci_reroute import ace

    built = ace.co2_pathway(_load(checkpoint, trust), data, reference=reference, form=form.value)
    ace.write_pathway(built, out)
    typer.echo(f"{built.summary()}\nWrote {out}")


@app.command()
def finetune(
    checkpoint: Checkpoint,
    data: Runs,
    out: Annotated[Path, option("The run's folder. The same command resumes it.")],
    pathway: Annotated[Path | None, option("A file from `reroute ace pathway`.", "built from --data")] = None,
    form: FormOption = Form.zonal,
    reference: Reference = None,
    validation: Annotated[list[str] | None, option("A separate run to validate on.")] = None,
    years: Years = None,
    validation_years: ValidationYears = None,
    updates: Updates = 10_000,
    batch_size: Annotated[
        int | None, option("Windows in an update, over all ranks.", AS_TRAINED + "2 a rank, if they fit")
    ] = None,
    memory: Memory = None,
    free_run_days: Annotated[
        float | None, option("The length of the free runs that choose the weights.", "as long as a round")
    ] = None,
    horizon: Horizon = None,
    lr: Annotated[float | None, option("The highest learning rate.", AS_TRAINED + "3e-5")] = None,
    seed: int = 0,
    jitter: Annotated[
        bool | None,
        option("Keep the stratosphere from standing in for CO2. On, if there is a pathway."),
    ] = None,
    hold: Annotated[
        bool | None, option("Hold the network to its former forecasts. On, when it is first rerouted.")
    ] = None,
    optimizer: Annotated[
        str | None, option("adamw, or soap for a small network.", AS_TRAINED + "adamw")
    ] = None,
    zonal_weight: Annotated[
        float | None, option("Extra weight on the error of zonal means.", AS_TRAINED + "0")
    ] = None,
    noise: Annotated[
        float | None, option("Noise on each first state, in typical one-step changes.", AS_TRAINED + "0")
    ] = None,
    calibrate: Annotated[bool, option("Fit the pathway's gain, where the data identify it.")] = True,
    reroute: Annotated[bool, option("Without it, train the model as it is, for a fair baseline.")] = True,
    ocean: OceanOption = None,
    workers: Annotated[int | None, option("Processes that read data.", "4 with a GPU")] = None,
    override: Annotated[list[str] | None, option("A setting of fme's trainer, as in ema.decay=0.99.")] = None,
    acceleration: Acceleration = Speed.default,
    trust: Trust = False,
) -> None:
    """Pin CO2, add its pathway, and fine-tune on factual data with fme's trainer."""
    from sci_reroute import ace

    model, say = _load(checkpoint, trust, ocean), _printer()
    builds = reroute and pathway is None and not model.rerouted
    if not builds and (reference is not None or form != Form.zonal):
        raise ReRouteError("--form and --reference are for building a pathway, but none is being built.")
    if not reroute and (pathway is not None or model.rerouted):
        raise ReRouteError("Expected no pathway with --no-reroute, found one.")
    if builds:
        model = ace.reroute(model, ace.co2_pathway(model, data, reference=reference, form=form.value))
    elif pathway is not None:
        model = ace.reroute(model, pathway)
    ace.finetune(
        model,
        data,
        out,
        validation=validation or None,
        years=years,
        validation_years=validation_years,
        updates=updates,
        batch_size=batch_size,
        horizon=horizon,
        lr=lr,
        seed=seed,
        jitter=jitter,
        hold=hold,
        optimizer=optimizer,
        zonal_weight=zonal_weight,
        noise=noise,
        calibrate=calibrate,
        precision=_precision(acceleration),
        workers=workers,
        memory=memory,
        free_run_days=free_run_days,
        overrides=override or (),
    )
    say(f"Wrote {out / 'model.tar'}")


@app.command("what-if")
def what_if(
    run: Checkpoint,
    data: Forcing,
    out: Annotated[Path, option("The folder for the results. The same command resumes it.")],
    co2: Co2 = None,
    sst_offset: SstOffset = 0,
    sst_pattern: SstPattern = None,
    sst_patch: SstPatch = None,
    ocean: OceanOption = None,
    initial: Initial = None,
    start: Starts = None,
    monthly_starts: Monthly = None,
    steps: Steps = None,
    days: Days = None,
    repeat_years: RepeatYears = None,
    members: Members = None,
    seed: int = 0,
    baseline: Baseline = None,
    spin_up: SpinUp = 0,
    mean: Annotated[str, option("day, month, year, a number of steps, or none for every step.")] = "month",
    variable: Annotated[list[str] | None, option("An output to keep. Repeat for more.", "all")] = None,
    level: Levels = None,
    extremes: Annotated[
        list[str] | None, option("An output whose annual maximum and minimum are kept.")
    ] = None,
    threshold: Annotated[
        list[str] | None, option("Count the days of each year with, say, 'TMP2m>35degC'.")
    ] = None,
    cyclones: Annotated[
        bool, typer.Option("--cyclones", help="Track tropical cyclones in every arm.")
    ] = False,
    report: Report = True,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace earlier results in --out.")] = False,
    acceleration: Acceleration = Speed.default,
    trust: Trust = False,
) -> None:
    """Run a CO2 scenario beside the factual one, on the same noise."""
    from sci_reroute import ace

    starts = _starts(start, monthly_starts)
    model, say = _load(run, trust, ocean), _printer()
    answers = ace.what_if(
        model,
        data,
        out,
        co2=co2 or "historical",
        sst_offset=sst_offset,
        initial=initial,
        starts=starts,
        steps=_steps(model, steps, days),
        members=members,
        seed=seed,
        baseline=None if baseline is None else _load(baseline, trust, ocean),
        mean=None if mean == "none" else int(mean) if mean.isdecimal() else mean,
        variables=variable or None,
        sst_pattern=sst_pattern,
        sst_patches=sst_patch or (),
        repeat_years=repeat_years,
        spin_up_days=spin_up,
        levels=level or (),
        extremes=extremes or (),
        thresholds=threshold or (),
        cyclones=cyclones,
        report=report,
        overwrite=overwrite,
        precision=_precision(acceleration),
    )
    written = ", ".join(sorted(path.name for path in out.iterdir() if path.name[0] != "."))
    assessment = next(iter(answers.values())).assessment
    say(f"{assessment}\n{_diagnostics(out)}Wrote {out}: {written}")
    if assessment.verdict == DO_NOT_USE:
        raise typer.Exit(DO_NOT_USE_STATUS)


@app.command()
def analyse(
    results: Annotated[Path, typer.Argument(help="The folder of a what-if.")],
    spin_up: SpinUp = 0,
    level: Levels = None,
    report: Report = True,
) -> None:
    """Make a what-if's means, tests and report again, without running it again."""
    from sci_reroute import ace

    ace.analyse(results, spin_up_days=spin_up, levels=level or (), report=report)
    typer.echo(f"{_diagnostics(results)}Updated {results}")


@app.command()
def score(
    results: Annotated[Path, typer.Argument(help="The folder of a what-if.")],
    truth: Runs,
    run: Annotated[str | None, option("factual, or a scenario.", "the scenario, if any")] = None,
    variable: Annotated[list[str] | None, option("A variable to score. Repeat for more.", "all")] = None,
    by_variable: Annotated[
        bool, typer.Option("--by-variable", help="Also print each variable's error.")
    ] = False,
) -> None:
    """The aggregate climate error of each model, ensemble-mean-first and member-wise."""
    from sci_reroute import ace

    for model, error in ace.score(results, truth, run=run, variables=variable).items():
        typer.echo(f"{model}: {error}")
        if by_variable:
            typer.echo(error.by_variable.sort_index().to_string(float_format="{:.4f}".format))


def _load(source: str, trust: bool, ocean: Ocean | None = None) -> Any:
    from sci_reroute import ace
    from sci_reroute.engine.ranks import Ranks

    Ranks()  # Under torchrun this chooses the rank's GPU, on which fme then builds the model.
    return ace.load(source, ocean=ocean and ocean.value, trust=trust)


def _starts(dates: list[str] | None, months: int | None) -> list[str] | None:
    if months is None:
        return dates or None
    from sci_reroute.data.time.calendars import monthly

    require_count(months, "--monthly-starts", most=100_000)
    if len(dates or []) != 1 or dates is None:
        raise ReRouteError(
            f"Expected one --start for --monthly-starts to count from, found {dates or 'none'}."
        )
    return monthly(dates[0], months)


def _steps(model: Any, steps: int | None, days: int | None) -> int | None:
    from sci_reroute.ace.emulator import ace_of

    if days is None:
        return steps
    if steps is not None:
        raise ReRouteError("Expected --steps or --days, found both.")
    require_count(days, "--days")
    return ace_of(model).grid.steps_in(days)


def _diagnostics(folder: Path) -> str:
    from sci_reroute.ace.analysis import headline

    return f"\n{table.to_string(index=False)}\n\n" if len(table := headline(folder)) else ""


def _precision(speed: Speed) -> Any:
    return None if speed == Speed.off else speed.value


def _printer() -> Callable[[str], None]:
    """Under torchrun, the leading rank alone prints."""
    from sci_reroute.engine.ranks import Ranks

    return typer.echo if Ranks().leading else lambda text: None
