"""A family: emulators from another package, which has its own files and its own trainer."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import pandas as pd

    from sci_reroute.core.emulator import Emulator


class Family(Protocol):
    """What `save` and `finetune` hand over to, where `model.family` is not None.

    The family's subclass of `Emulator` supplies the rest: its step (`predict` and `constrain`), and through
    `conform` its grid, units and the latitudes that weight its cells. `engine.saving.FAMILY_FILES` tells
    `load` whose file it has found.
    """

    def holds(self, model: "Emulator") -> bool:
        """Whether its files can describe `model`. If not, the model is saved and trained like any other."""

    def save(self, model: "Emulator", folder: Path) -> None: ...

    def finetune(self, model: "Emulator", data: Any, horizon: int, **options: Any) -> "pd.DataFrame":
        """As `sci_reroute.finetune`, with the family's own loss. An option of None is its to choose."""
