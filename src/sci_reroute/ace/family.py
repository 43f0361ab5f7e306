"""ACE as a family of emulator, through which `rr.save` and `rr.finetune` reach fme's files and trainer.

Those modules are imported on use, since they import the emulator that holds this.
"""

from pathlib import Path
from typing import Any

import pandas as pd

from sci_reroute.core.emulator import Emulator


class AceFamily:
    def holds(self, model: Emulator) -> bool:
        from sci_reroute.ace.plugin import is_storable

        return is_storable(model)

    def save(self, model: Emulator, folder: Path) -> None:
        from sci_reroute.ace.checkpoints import MODEL_FILE, save

        save(model, folder / MODEL_FILE)

    def finetune(self, model: Emulator, data: Any, horizon: int, **options: Any) -> pd.DataFrame:
        from sci_reroute.ace.training import train

        return train(model, data, horizon, **options)
