"""An ACE step as an `Emulator`: the network predicts, then fme's own correctors and ocean constrain."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import xarray as xr
from fme.ace.inference.default_metadata import get_default_variable_metadata
from fme.ace.registry.stochastic_sfno import NoiseConditionedModel
from fme.core.corrector.state import CorrectorState
from fme.core.dataset_info import DatasetInfo
from fme.core.step.single_module import ResidualPredictionConfig, SingleModuleStepConfig
from torch import Tensor, nn

from sci_reroute.ace.conventions import in_own_units
from sci_reroute.ace.family import AceFamily
from sci_reroute.ace.grid import CF_AXES, LAT, LON, Grid, find_axis
from sci_reroute.climate.concentrations import as_mole_fractions, require_mole_fractions
from sci_reroute.core.emulator import Emulator
from sci_reroute.core.fields import Fields
from sci_reroute.errors import ReRouteError

CO2_NAMES = ("global_mean_co2", "carbon_dioxide")
SEA_TEMPERATURE = "surface_temperature"
# The energy corrector reads sunlight and height at t+1. These are their names in SHiELD and in E3SM.
ENERGY_FORCINGS = ("DSWRFtoa", "HGTsfc", "SOLIN", "PHIS")


class Network(nn.Module):
    """Normalise, call the network, and undo it. This is fme's arithmetic, on all channels at once."""

    input_mean: Tensor
    input_std: Tensor
    output_mean: Tensor
    output_std: Tensor
    change_scale: Tensor

    def __init__(self, config: SingleModuleStepConfig) -> None:
        super().__init__()
        self.net: Any = None  # Given later, so that building a model never copies its weights.
        self.in_names, self.out_names = list(config.in_names), list(config.out_names)
        normalization = config.normalization
        for side, names in (("input", self.in_names), ("output", self.out_names)):
            self.register_buffer(f"{side}_mean", _per_channel(normalization.network.means, names))
            self.register_buffer(f"{side}_std", _per_channel(normalization.network.stds, names))

        residual = config.residual_prediction
        changed = [name for name in self.out_names if residual and name in config.residual_names]
        self.changed_inputs = [self.in_names.index(name) for name in changed]
        self.changed_outputs = [self.out_names.index(name) for name in changed]
        scale = torch.ones_like(self.output_std)
        if isinstance(residual, ResidualPredictionConfig) and residual.normalized:
            change_std = _per_channel(normalization.residual.stds, changed)
            scale[self.changed_outputs] = change_std / self.output_std[self.changed_outputs]
        self.register_buffer("change_scale", scale)

    def forward(self, fields: Fields) -> Fields:
        packed = torch.stack(torch.broadcast_tensors(*(fields[name] for name in self.in_names)), dim=1)
        given = packed.sub_(self.input_mean).div_(self.input_std)
        predicted = self.net(given)
        if self.changed_outputs:
            predicted = predicted * self.change_scale
            predicted[:, self.changed_outputs] += given[:, self.changed_inputs]
        outputs = (predicted * self.output_std).add_(self.output_mean)
        return dict(zip(self.out_names, outputs.unbind(1), strict=True))


class _Timestep(NamedTuple):
    """All that the slab ocean asks of a `timedelta`, which torch.compile cannot trace."""

    seconds: float

    def total_seconds(self) -> float:
        return self.seconds


class AceEmulator(Emulator):
    """One `single_module` step of fme.

    Attributes:
        config, dataset_info: as fme has them.
        co2: the name of the CO2 input, if there is one.
        means, stds: the network's normalisation of each variable.
    """

    module: Network
    family = AceFamily()

    def __init__(self, config: SingleModuleStepConfig, dataset_info: DatasetInfo) -> None:
        _require_supported(config)
        read_later = [name for name in ENERGY_FORCINGS if name in config.in_names]
        read_later = [name for name in read_later if name not in config.next_step_forcing_names]
        ocean_names = config.ocean.forcing_names if config.ocean else []
        super().__init__(
            Network(config),
            config.in_names,
            config.out_names,
            next_step=config.next_step_forcing_names,
            prescribed=sorted({*read_later, *ocean_names, *config.prescribed_prognostic_names}),
        )
        self.config = config
        self.describe_grid(dataset_info)
        self.means, self.stds = config.normalization.network.means, config.normalization.network.stds
        self.co2 = next((name for name in CO2_NAMES if name in self.drivers), None)
        if self.co2 is not None:
            mean = self.means[self.co2]
            require_mole_fractions(mean, mean, f"the checkpoint's mean of {self.co2!r}")
        self.corrector = config.corrector.get_corrector(dataset_info).eval()
        timestep = _Timestep(dataset_info.timestep.total_seconds())
        self.ocean = config.ocean and config.ocean.build(self.inputs, self.outputs, timestep)
        self.loss: dict[str, Any] | None = None  # The loss that it was trained with, where that is known.
        self.settings: dict[str, Any] = {}  # The options of its last training, if that was ours.
        self.revision: str | None = None  # The file and revision on Hugging Face that it descends from.

    @property
    def stochastic(self) -> bool:
        return any(isinstance(module, NoiseConditionedModel) for module in self.modules())

    def describe_grid(self, dataset_info: DatasetInfo) -> None:
        self.dataset_info, self.grid = dataset_info, Grid.of(dataset_info)
        known = get_default_variable_metadata() | {
            name: metadata for name, metadata in dataset_info.variable_metadata.items() if metadata.units
        }
        names = {*self.inputs, *self.outputs, *self.prescribed} - set(CO2_NAMES)
        self.units = {name: (known[name].units or "") if name in known else "" for name in names}
        self.record["attributes"] = {name: known[name].as_attrs() for name in self.outputs if name in known}

    def constrain(self, predicted: Fields, before: Fields, prescribed: Fields, carry: Fields) -> Fields:
        later = {name: before[name] for name in self.next_step} | prescribed
        result = self.corrector(before, predicted, later, CorrectorState.from_state_dict(carry))
        if result.corrector_state is not None:
            carry.update(result.corrector_state.to_state_dict())
        outputs = self.ocean(before, result.corrected, later) if self.ocean else result.corrected
        return outputs | {name: later[name] for name in self.config.prescribed_prognostic_names}

    def fill_for(self, name: str) -> None:
        """It was trained on whole maps."""

    def needs_double(self, double_data: bool, has_offset: Callable[[], bool]) -> bool:
        return False  # Its arithmetic is fme's, which is float32.

    def check_range(self, driver: str, low: float, high: float) -> None:
        if driver == self.co2:
            require_mole_fractions(low, high, repr(driver))

    def conform(self, data: Any) -> Any:
        """`data` in the checkpoint's order of latitudes and longitudes, in its units."""
        if not isinstance(data, xr.Dataset):
            return data
        data = self.grid.orient(data)
        self.grid.require_same_layers(data)
        if "time" in data.dims:
            self.grid.require_same_step(data["time"].values)
        space = (find_axis(data, LAT), find_axis(data, LON))
        data = in_own_units(data, self.units, self.means, space)
        data = data.assign_coords(
            {space[0]: data[space[0]].assign_attrs(CF_AXES[LAT])}
        )  # Its cells' weights.
        if self.co2 in data:
            first = _first_map(data[self.co2], space)
            if first.min() < first.max():
                raise ReRouteError(
                    f"Expected {self.co2!r} to be a global mean, found that it varies in space."
                )
            series = data[self.co2].isel(dict.fromkeys(space, 0), missing_dims="ignore", drop=True)
            data = data.assign({self.co2: as_mole_fractions(series.compute())})
        return data

    def extra_repr(self) -> str:
        return f"{len(self.inputs)} inputs, {len(self.outputs)} outputs"


def ace_of(model: Any) -> AceEmulator:
    """The ACE emulator that `model` is, or reroutes."""
    backbone = model.backbone if isinstance(model, Emulator) else None
    if not isinstance(backbone, AceEmulator):
        raise ReRouteError(
            f"Expected a model from rr.ace.load, rerouted or not, found {type(model).__name__}."
        )
    return backbone


def co2_name(model: Any) -> str:
    ace = ace_of(model)
    if ace.co2 is None:
        raise ReRouteError(
            f"Expected a checkpoint with one of the inputs {list(CO2_NAMES)}, found {ace.drivers}."
        )
    return ace.co2


def _first_map(values: xr.DataArray, space: tuple[str, str]) -> xr.DataArray:
    return values.isel({dim: 0 for dim in values.dims if dim not in space}).compute()


def _per_channel(statistics: Any, names: list[str]) -> Tensor:
    return torch.tensor([statistics[name] for name in names], dtype=torch.float32).view(-1, 1, 1)


def _require_supported(config: SingleModuleStepConfig) -> None:
    network = config.normalization.network
    options = {
        "secondary_decoder": config.secondary_decoder,
        "global_mean_removal": config.global_mean_removal,
        "include_channel_mask_inputs": config.include_channel_mask_inputs,
        "input_dropout": config.input_dropout,
        "conditional": config.builder.conditional,
        "fill_nans_on_normalize": network.fill_nans_on_normalize or network.fill_nans_on_denormalize,
    }
    if used := [name for name, value in options.items() if value]:
        raise ReRouteError(f"The checkpoint uses fme's option {used[0]!r}, which ReRoute does not support.")
