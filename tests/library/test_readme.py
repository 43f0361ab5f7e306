"""The README's example runs as written, and is right."""

import re
from pathlib import Path

from sci_reroute.systems.advection_diffusion import protocol


def test_the_readmes_example(capsys):
    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    truth = protocol.solve(protocol.initial_states("train")[:1], [0.5, 0.5], [0.002, 0.018])["u"]
    effect = (truth[1] - truth[0]).values
    assert abs(names["answer"].effect["u"].values - effect).max() < 0.03 * abs(effect).max()
    assert names["answer"].assessment.headline in capsys.readouterr().out
