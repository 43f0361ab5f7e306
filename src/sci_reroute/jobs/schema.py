"""The fields of a job file. A field that is left out takes the default of the library call that gets it."""

import difflib
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

MOST_QUERIES = 200
MOST_STEPS = 1_000_000
PATHWAYS = ("formula", "linear", "log_ratio", "table", "function")
# Pretraining and refits hold out the same data as fine-tuning, so that validation stays unseen.
SHARED_BY_ALL_TRAINING = (
    "horizon",
    "batch_size",
    "seed",
    "validation",
    "skip_missing",
    "loss",
    "variable_weights",
)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _file_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w+-]{0,79}", name):
        raise ValueError(f"expected a name of up to 80 letters, digits, _, + or -, found {name!r:.100}")
    return name


def _python_name(name: str) -> str:
    if not re.fullmatch(r".+\.py:\w+", name):
        raise ValueError(f"expected file.py:function, found {name!r:.100}")
    return name


def _no_secret(options: dict[str, Any]) -> dict[str, Any]:
    """A run folder keeps these options, and is meant to be shared."""
    for name, value in options.items():
        if re.search(
            "(?i)key|secret|token|password|credential|auth|cookie|headers|connection_string", name
        ) and value not in ("anon", "google_default", "cloud"):
            raise ValueError(
                f"expected no credentials, which the run folder would keep, found {name!r}. Give them in the "
                "environment, such as AWS_ACCESS_KEY_ID or GOOGLE_APPLICATION_CREDENTIALS"
            )
        if isinstance(value, dict):
            _no_secret(value)
    return options


def _no_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, found {str(value).lower()}")
    return value


Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
Names = Annotated[list[Text], BeforeValidator(_listed)]
Count = Annotated[int, Field(ge=1, le=10**9), BeforeValidator(_no_truth_value)]
Whole = Annotated[int, Field(ge=0, le=10**9), BeforeValidator(_no_truth_value)]
Share = Annotated[float, Field(gt=0, lt=1)]
Markers = Annotated[list[Annotated[float | Text, BeforeValidator(_no_truth_value)]], BeforeValidator(_listed)]
Limit = Annotated[float | None, BeforeValidator(_no_truth_value)]
FileName = Annotated[str, AfterValidator(_file_name)]
PythonName = Annotated[Text, AfterValidator(_python_name)]


class Section(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name in given:
            if name not in cls.model_fields:
                close = difflib.get_close_matches(name.lower(), list(cls.model_fields), n=1)
                hint = (
                    f"Did you mean {close[0]!r}?" if close else f"Expected any of {list(cls.model_fields)}."
                )
                raise PydanticCustomError("unknown", "no such field. {hint}", {"hint": hint, "field": name})
        return {name: value for name, value in given.items() if value is not None}

    def given(self, *names: str) -> dict[str, Any]:
        """Those of `names`, or of all fields, that differ from their defaults, as plain data."""
        return self.model_dump(exclude_defaults=True, include=set(names) or None)


class Source(Section):
    """A path, and the keywords of `open_trajectories`. A path alone will do."""

    path: Annotated[Names, Field(min_length=1)]
    trajectory: Text | Literal[False] | None = None
    time: Text | list[Text] | Literal[False] | None = None
    axes: dict[str, list[Text] | None] | Names | None = None
    join: Literal["time", "trajectory"] | None = None
    header: Count | list[Text] | None = None
    columns: Names = []
    missing: dict[str, Markers] | Markers | None = None
    resample: Annotated[float | Text, BeforeValidator(_no_truth_value)] | None = None
    decimal: Literal[".", ","] | None = None
    dayfirst: bool | None = None
    calendar: Text | None = None
    encoding: Text | None = None
    sheet: Text | list[Text] | None = None
    text_columns: Names = []
    storage_options: Annotated[dict[str, Any], AfterValidator(_no_secret)] | None = None

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in self.given().items() if name != "path"}


Data = Annotated[
    Source, BeforeValidator(lambda given: {"path": given} if isinstance(given, str | list) else given)
]


class Recipe(Section):
    horizon: Count | None = None
    updates: Whole | None = None
    batch_size: Annotated[Count, Field(le=2**24)] | None = None
    lr: Annotated[float, Field(gt=0), BeforeValidator(_no_truth_value)] | None = None
    optimizer: Literal["soap", "adam"] | None = None


class Training(Recipe):
    seed: Whole = 0
    validation: Share | None = None
    skip_missing: bool = False
    loss: Literal["mse", "mae", "huber"] | None = None
    variable_weights: dict[str, float] | None = None
    hold: bool | None = None
    calibrate: bool | None = None
    baseline: bool = True


class EmulatorSection(Section):
    inputs: Names = []
    outputs: Names = []
    history: Count = 1
    next_step: Names = []
    bounds: dict[str, Annotated[list[Limit], Field(min_length=2, max_length=2)]] = {}
    network: Literal["polynomial", "mlp", "fno"] | None = None
    factory: PythonName | None = None
    options: dict[str, Any] = {}
    weights: Text | None = None
    mean: dict[str, Any] | None = None
    std: dict[str, Any] | None = None
    residual: bool = False
    recurrent: bool = False
    warm_up: Whole = 0
    pretraining: Recipe | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.factory and self.network:
            raise ValueError("expected network or factory, found both")
        if not self.factory and (
            strays := list(self.given("weights", "mean", "std", "residual", "recurrent", "warm_up"))
        ):
            raise ValueError(f"{strays[0]} belongs to a network of your own, so it needs factory")
        if not self.factory and not (self.inputs and self.outputs):
            raise ValueError("expected inputs and outputs for a built-in network, or else a factory")
        return self


class TableSection(Section):
    values: list[float]
    responses: dict[str, Any]


class PathwaySection(Section):
    """Built-in pathways map each driver to its coefficients, and several kinds add up."""

    formula: dict[str, str] = {}
    where: dict[str, Any] = {}
    linear: dict[str, dict[str, Any]] = {}
    log_ratio: dict[str, dict[str, Any]] = {}
    table: dict[str, TableSection] = {}
    function: PythonName | None = None
    entry: Literal["output", "input", "scale"] = "output"

    @model_validator(mode="after")
    def _some_pathway(self) -> Self:
        kinds = list(self.given(*PATHWAYS))
        if not kinds:
            raise ValueError(f"expected one of {list(PATHWAYS)}, found none")
        if self.function and len(kinds) > 1:
            raise ValueError(f"expected function alone, found {kinds}")
        if self.where and not self.formula:
            raise ValueError("where defines names for a formula, but there is none")
        return self


class Query(Section):
    set: dict[str, Any] = {}
    scenario: Data | None = None
    data: Data | None = None
    trajectories: Names = []
    steps: Annotated[Count, Field(le=MOST_STEPS)] | None = None
    start: Annotated[int | float | str, BeforeValidator(_no_truth_value)] = 0
    members: Count | None = None
    seed: Whole = 0
    variables: Names | None = None
    every: Count = 1
    mean: Count | Literal["day", "month", "year", "all"] | None = None
    sensitivity: Share | None = None
    format: Literal["csv", "netcdf"] | None = None

    @model_validator(mode="after")
    def _some_question(self) -> Self:
        if not self.set and not self.scenario:
            raise ValueError("expected set or scenario, to say what changes, found neither")
        return self


class NewQuery(Query):
    """A query from the command line."""

    name: FileName | None = None


class Job(Section):
    version: Literal[1] = 1
    data: Data
    emulator: EmulatorSection
    reference: dict[str, Any] = {}
    pathway: PathwaySection | None = None
    training: Training = Training()
    queries: Annotated[dict[FileName, Query], Field(max_length=MOST_QUERIES)] = {}
    out: Text | None = None
    keep_data: bool = False

    @model_validator(mode="after")
    def _distinct_queries(self) -> Self:
        if len({name.casefold() for name in self.queries}) < len(self.queries):
            raise ValueError("queries name files, so their names must differ in more than letter case")
        return self
