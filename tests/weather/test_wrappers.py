"""The wrappers of docs/cookbook-weather.md, against each package's own rollout. `make versions-check` runs them."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import sci_reroute as rr

pytestmark = pytest.mark.skipif("WEATHER" not in os.environ, reason="make versions-check runs it")

PAGE = (Path(__file__).parents[2] / "docs" / "cookbook-weather.md").read_text()
TIMES = pd.date_range("2020-12-31 06:00", periods=5, freq="6h")


def wrapped(title, **names):
    setup, wrapper = re.findall("```python\n(.*?)```", PAGE.split(f"\n## {title}\n")[1], re.S)[:2]
    assert len(wrapper.splitlines()) <= 10
    exec(setup + wrapper, names)
    return names["emulator"]


def noise(dims, sizes, mean, std):
    """About a trend, so that there is something to learn."""
    values = xr.Variable(dims, torch.randn([sizes[dim] for dim in dims]).numpy())
    return mean + std * (0.2 * values + xr.Variable("time", np.arange(len(TIMES), dtype=np.float32)))


def check_rerouting(emulator, data, driver, output):
    """After training, the first step's effect is the pathway's alone."""
    model = rr.ReRouted(emulator, {driver: "auto"}, rr.Linear(driver, {output: 0.5}))
    before = [weight.clone() for weight in model.parameters()]
    rr.finetune(
        model,
        data,
        updates=3,
        horizon=1,
        batch_size=2,
        optimizer="adam",
        lr=1e-4,
        hold=False,
        calibrate=False,
    )
    assert not all(map(torch.equal, before, model.parameters()))
    effect = rr.what_if(model, data, {driver: lambda values: values + 2}, steps=2).effect
    np.testing.assert_allclose(effect[output].isel(time=1), 1, atol=1e-3)
    assert all(abs(effect[name].isel(time=1)).max() < 1e-3 for name in effect if name != output)


def test_aurora():
    import aurora

    torch.manual_seed(0)
    stages = {"encoder_depths": (1, 1), "decoder_depths": (1, 1)}
    stages |= {"encoder_num_heads": (1, 2), "decoder_num_heads": (2, 1)}
    variables = {"surf_vars": ("2t", "sst"), "atmos_vars": ("t",), "static_vars": ("lsm",)}
    variables["surf_stats"] = {"sst": (285, 10)}
    net = aurora.Aurora(
        embed_dim=32,
        num_heads=2,
        window_size=(2, 2, 2),
        latent_levels=2,
        use_lora=False,
        **stages,
        **variables,
    ).eval()
    coords = {
        "time": TIMES,
        "level": [500, 850],
        "lat": np.linspace(70, -70, 16),
        "lon": np.arange(16) * 22.5,
    }
    sizes = {"trajectory": 4} | {dim: len(labels) for dim, labels in coords.items()}
    surface = ("trajectory", "time", "lat", "lon")
    fields = {name: noise(surface, sizes, 285, 10) for name in ("2t", "sst")}
    data = xr.Dataset(fields | {"t": noise(tuple(sizes), sizes, 260, 10)}, coords)
    static = {"lsm": torch.rand(16, 16)}

    start = {name: torch.tensor(values[:1, :2].values) for name, values in data.items()}
    where = aurora.Metadata(
        *(torch.tensor(coords[dim]) for dim in ("lat", "lon")),
        (datetime(2020, 12, 31, 12, tzinfo=UTC),),
        (500, 850),
    )
    batch = aurora.Batch({name: start[name] for name in ("2t", "sst")}, static, {"t": start["t"]}, where)
    with torch.no_grad():
        *_, own = aurora.rollout(net, batch, steps=3)
    emulator = wrapped("Aurora", net=net, static=static, data=data, drivers=[])
    ours = rr.what_if(emulator, data).factual.isel(trajectory=0, time=-1)
    for name, values in (own.surf_vars | own.atmos_vars).items():
        np.testing.assert_allclose(ours[name], values[0, 0], atol=1e-3)

    check_rerouting(wrapped("Aurora", net=net, static=static, data=data, drivers=["sst"]), data, "sst", "2t")


def toy_anemoi(nodes):
    from anemoi.models.data_indices.collection import IndexCollection
    from anemoi.models.interface import AnemoiModelInterface
    from omegaconf import OmegaConf
    from torch_geometric.data import HeteroData

    graph, counts = HeteroData(), {"data": nodes, "hidden": 4}
    for name, count in counts.items():
        graph[name].x = torch.rand(count, 2)
    for source, target in (("data", "hidden"), ("hidden", "hidden"), ("hidden", "data")):
        edges = torch.cartesian_prod(torch.arange(counts[target]), torch.arange(counts[source])).T.flip(0)
        graph[source, "to", target].edge_index = edges
        graph[source, "to", target].length = torch.rand(edges.shape[1], 1)

    def part(target, **options):
        return {"_target_": f"anemoi.models.{target}", **options}

    gnn = {"num_channels": 8, "num_chunks": 1, "mlp_extra_layers": 0, "layer_kernels": {}}
    gnn["sub_graph_edge_attributes"] = ["length"]
    encoder = {"source_datasets": ["data"], "dataset_fusing_strategy": "not_supported"}
    decoder = {"target_datasets": ["data"], "target_node_features": ["encoded_data"]}
    normaliser = part("preprocessing.normalizer.InputNormalizer", config={"default": "mean-std"})
    config = OmegaConf.create(
        {
            "data": {"forcing": ["sst"], "diagnostic": ["tp"], "processors": {"normalizer": normaliser}},
            "model": {
                "model": part("models.AnemoiModelEncProcDec", hidden_nodes_name="hidden", latent_skip=True),
                "node_trainable_parameters": {},
                "encoders": {"one": encoder | {"mapper": part("layers.mapper.GNNForwardMapper", **gnn)}},
                "latent_aggregator": part("layers.aggregator.SumAggregator"),
                "processor": part("layers.processor.GNNProcessor", num_layers=1, **gnn),
                "decoders": {"one": decoder | {"mapper": part("layers.mapper.GNNBackwardMapper", **gnn)}},
                "residual": part("layers.residual.SkipConnection"),
                "bounding": {"datasets": {"data": []}},
            },
        }
    )
    mean, spread = np.array([285.0, 290, 1, 0]), np.array([10.0, 5, 1, 3])
    return AnemoiModelInterface(
        config=config,
        n_step_input=2,
        n_step_output=1,
        graph_data=graph,
        statistics={"data": {"mean": mean, "stdev": spread, "minimum": mean - 9, "maximum": mean + 9}},
        data_indices={"data": IndexCollection(config.data, {"2t": 0, "sst": 1, "tp": 2, "10u": 3})},
        metadata={"metadata_inference": {"data": {}}},
    ).eval()


def test_anemoi():
    torch.manual_seed(0)
    net, sizes = toy_anemoi(12), {"trajectory": 4, "time": len(TIMES), "node": 12}
    statistics = {"2t": (285, 10), "sst": (290, 5), "10u": (0, 3), "tp": (1, 1)}
    data = xr.Dataset(
        {name: noise(tuple(sizes), sizes, *each) for name, each in statistics.items()}, {"time": TIMES}
    )

    x = torch.tensor(data[["2t", "sst", "10u"]].to_dataarray().transpose(..., "variable").values)
    for step in range(3):
        own = net.predict_step({"data": x[:, step : step + 2]})["data"][:, 0, 0]
        x[:, step + 2, :, 0], x[:, step + 2, :, 2] = own[..., 0], own[..., 2]
    emulator = wrapped("Anemoi", net=net)
    assert (emulator.drivers, emulator.diagnostics) == (("sst",), ("tp",))
    ours = rr.what_if(emulator, data).factual.isel(time=-1)[["2t", "tp", "10u"]]
    np.testing.assert_allclose(ours.to_dataarray().transpose(..., "variable"), own, atol=1e-3)

    check_rerouting(emulator, data, "sst", "2t")
