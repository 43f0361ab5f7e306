"""Traces a step, and writes it in a format that runs without ReRoute. Each writer opens its file again."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from sci_reroute.core.fields import Fields
from sci_reroute.errors import ReRouteError
from sci_reroute.fast.torch_private import drop_size_guards

DESCRIPTION = "reroute.json"
OWN_OPERATORS = ("aten", "prims", "higher_order")  # Those that come with torch.
MANY_ROWS = 2**15

Program = Callable[[Fields], Fields]


def trace(step: nn.Module, example: Fields) -> ExportedProgram:
    """For any batch size. It keeps neither the example, which is the user's data, nor the paths of their code."""
    shapes = ({key: {0: Dim.DYNAMIC} for key in example},)
    with _quietly():
        try:
            program = torch.export.export(step, (example,), dynamic_shapes=shapes, strict=False)
        except Exception as error:  # Only the tracer that reads bytecode can follow len(x).
            try:
                program = torch.export.export(step, (example,), dynamic_shapes=shapes, strict=True)
            except Exception:
                raise error from error.__cause__
    if any(sizes.upper < MANY_ROWS for sizes in program.range_constraints.values()):
        raise ReRouteError("it takes another path on larger batches")
    for graph in (each for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule)):
        for node in list(graph.graph.nodes):
            node.meta.pop("stack_trace", None)
            if getattr(node.target, "namespace", "aten") not in OWN_OPERATORS:
                raise ReRouteError(f"it calls {node.target}, which does not come with torch")
            if "assert_tensor_metadata" in str(node.target):  # Without it, the step casts any type of input.
                graph.graph.erase_node(node)
        graph.recompile()
    # With no example at all, torch would check the fields' shapes in the order of the caller's dict.
    program.example_inputs = ({key: torch.zeros_like(value) for key, value in example.items()},), {}
    drop_size_guards(program)
    return program


def write_pt2(program: ExportedProgram, path: Path, description: Mapping[str, Any]) -> Program:
    with _quietly():
        with path.open("wb") as file:
            torch.export.save(program, file, extra_files={DESCRIPTION: json.dumps(description)})
        with path.open("rb") as file:
            return torch.export.load(file).module()


def write_onnx(program: ExportedProgram, path: Path, description: Mapping[str, Any]) -> Program:
    import onnxruntime

    inputs, outputs = list(description["inputs"]), list(description["outputs"])
    with _quietly():
        if any(node.target in ONNX_LACKS for node in program.graph.nodes):
            program = program.run_decompositions(dict(ONNX_LACKS))
        # Its optimiser fails on some sound graphs, and a runtime does that work anyway.
        converted = torch.onnx.export(
            program, input_names=inputs, output_names=outputs, optimize=False, verbose=False
        )
    assert converted is not None
    converted.model.graph.metadata_props.clear()  # Notes for debugging torch.
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()
    for value in (*converted.model.graph.inputs, *converted.model.graph.outputs):
        if value.shape is not None:
            value.shape = type(value.shape)(["batch", *value.shape[1:]])
    converted.model.metadata_props[DESCRIPTION] = json.dumps(description)
    path.write_bytes(converted.model_proto.SerializeToString())
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run(fields: Fields) -> Fields:
        results = session.run(outputs, {key: fields[key].contiguous().numpy() for key in inputs})
        return dict(zip(outputs, map(torch.from_numpy, results), strict=True))

    return run


def _count_below(knots: Tensor, values: Tensor, **options: Any) -> Tensor:
    return NotImplemented if knots.dim() > 1 or any(options.values()) else (knots < values[..., None]).sum(-1)


def _single_erf(x: Tensor) -> Tensor:
    return x.float().erf().double() if x.dtype == torch.float64 else NotImplemented


# A `Table` uses the first. `Between` uses the others in float64, for which ONNX Runtime has no kernel.
ONNX_LACKS: dict[Any, Callable[..., Tensor]] = {
    torch.ops.aten.searchsorted.Tensor: _count_below,
    torch.ops.aten.erf.default: _single_erf,
    torch.ops.aten.special_ndtr.default: lambda x: (1 + _single_erf(x.double() / 2**0.5).to(x.dtype)) / 2,
}


def onnx_names(outputs: Sequence[str], inputs: Sequence[str]) -> list[str]:
    """In ONNX, no output may have the name of an input."""
    return [f"{name}[t+1]" if name in inputs else name for name in outputs]


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters print whole graphs when they fail, and advice for torch's own developers when they do not."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stderr(StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)
