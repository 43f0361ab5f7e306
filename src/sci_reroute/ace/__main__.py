"""fme's own commands, with the step type "reroute" registered and pickles refused.

python -m sci_reroute.ace {inference,evaluator,train} CONFIG.yaml [--trust] [fme's options]
"""

import os
import runpy
import sys
import warnings

from sci_reroute.ace import require_fme
from sci_reroute.errors import ReRouteError

COMMANDS = ("inference", "evaluator", "train")
# fme opens whichever files its configuration names, with `weights_only=False`. This is torch's one way to
# overrule that, and it is set only here, where the process is ours.
WEIGHTS_ONLY = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0] not in COMMANDS:
        raise ReRouteError(f"Expected one of fme's commands, {list(COMMANDS)}, and then its arguments.")
    require_fme()
    import sci_reroute.ace.plugin  # noqa: F401
    from sci_reroute.ace.pickles import plain_data

    sys.argv = [argument for argument in arguments if argument != "--trust"]
    if "--trust" not in arguments:
        os.environ[WEIGHTS_ONLY] = "1"
        warnings.filterwarnings("ignore", f".*{WEIGHTS_ONLY}")
    with plain_data():
        runpy.run_module(f"fme.ace.{arguments[0]}", run_name="__main__")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except ReRouteError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
