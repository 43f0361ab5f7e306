"""What a model remembers of its training data. It is plain JSON data, and is saved with the model."""

from typing import Any, NotRequired, TypedDict


class Layout(TypedDict):
    """What a trained model assumes about its data, and no tensor's shape would reveal.

    Attributes:
        space: the dimensions of space, in the order of the fields' axes.
        ascending: the direction of each one that has numbers for labels.
        labels: the labels along each one that has any.
        output_sizes: the size of each one that only outputs have, such as a spectrum's.
        time_step: in seconds if the times are `dated`, and else in `time_units`.
        units: of each variable that had any.
        masked: the variables that are never known in some cells.
        double: whether the data vary too little, beside their size, for float32.
    """

    space: list[str]
    ascending: dict[str, bool]
    labels: NotRequired[dict[str, list[Any]]]
    output_sizes: NotRequired[dict[str, int]]
    time_step: float | None
    time_units: NotRequired[str | None]
    dated: bool
    units: dict[str, str]
    masked: NotRequired[list[str]]
    double: NotRequired[bool]


class Record(TypedDict, total=False):
    """Attributes:
    attributes: the units and long name of each output, where the emulator came with them.
    trust: what `finetune` found out about the data and the pathway.
    """

    layout: Layout
    attributes: dict[str, dict[str, Any]]
    trust: dict[str, Any]
