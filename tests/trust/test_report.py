"""The HTML report, as text and in a real browser."""

import html
import json
import pickle
import re
import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from toys import relaxation
from trust.cases import BOTH, entangled, examined

import sci_reroute as rr
from sci_reroute.report.summary import summarise

ODD = '<img src=x onerror="document.title=1"> $\\bad{$ & </td>'
# The report holds no script, so a page around it measures it, in frames as wide as a phone and a desktop.
MEASURE = """<!DOCTYPE html><body>{frames}<pre id="found"></pre><script>
addEventListener("load", () => {{
  document.getElementById("found").textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {{
    const page = frame.contentDocument, images = [...page.images];
    return {{
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      images: images.map(image => [image.naturalWidth, image.width]),
      verdictTop: page.getElementById("verdict").getBoundingClientRect().top,
      text: page.body.innerText,
    }};
  }}));
}});
</script>"""


@pytest.fixture(scope="module")
def answer():
    data = entangled()
    return rr.what_if(examined(data), data, {"a": 0.5}, variables=["x"])


@pytest.fixture(scope="module")
def odd_page(tmp_path_factory):
    """Every name and unit that a file could give is markup."""
    a, b, x = (f"{name}{ODD}" for name in "abx")
    data = entangled().rename(a=a, b=b, x=x)
    for name in data.data_vars:
        data[name].attrs["units"] = ODD
    emulator = rr.Emulator(lambda f: {x: 0.9 * f[x] + f[a] + 2 * f[b]}, [x, a, b], [x])
    model = rr.ReRouted(emulator, {a: 0.0}, rr.Linear(a, {x: 1.0}))
    rr.finetune(model, data)
    do = {a: xr.DataArray([0.2, 0.6], dims=ODD)}
    figure = Figure()
    figure.subplots().plot([0, 1])
    return rr.what_if(model, data, do).report(
        tmp_path_factory.mktemp("report") / "new" / "odd.html",
        baseline=rr.what_if(emulator, data, do),
        truth=rr.what_if(emulator, data, do).counterfactual,
        sensitivity=rr.sensitivity(model, data, do, points=1),
        title=ODD,
        figures={ODD: figure},
        provenance={ODD: "x" * 200},
    )


def test_the_page_is_self_contained_and_starts_with_the_verdict(odd_page):
    page = odd_page.read_text()
    assert (
        "<script" not in page
        and "<img src=x" not in page
        and "http" not in page.replace("http-equiv", "").split("base64")[0]
    )
    assert all(
        source.startswith("data:image/png") for source in re.findall(r'(?:src|href)="([^"]{20})', page)
    )
    order = [
        "Use with care:",
        "would",
        "Effect on",
        "match the measurements",
        "changed in your formula",
        "pathway is wrong",
        "For specialists",
        "Exogeneity",
        "Factual skill",
        "What produced",
    ]
    assert sorted(order, key=page.index) == order


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_chromium_shows_names_as_text_and_fits_a_phone(odd_page, tmp_path):
    source = html.escape(odd_page.read_text())
    frames = "".join(
        f'<iframe width="{width}" height="800" srcdoc="{source}"></iframe>' for width in (360, 1280)
    )
    (tmp_path / "measure.html").write_text(MEASURE.format(frames=frames))
    offline = [
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    command = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={tmp_path}",
        *offline,
    ]
    command += ["--dump-dom", (tmp_path / "measure.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=200, check=True).stdout
    phone, desktop = json.loads(html.unescape(re.search('<pre id="found">(.*?)</pre>', shown, re.S)[1]))
    for found in (phone, desktop):
        assert found["overflow"] == 0 and found["verdictTop"] < 300
        assert len(found["images"]) == 6 and all(
            natural > 0 and width >= 300 for natural, width in found["images"]
        )
        assert found["text"].startswith(ODD) and f"Effect on x{ODD}" in found["text"]


def test_a_notebook_gets_the_page_in_a_sandbox(answer):
    inline = answer._repr_html_()
    assert inline.startswith("<iframe sandbox ") and inline.count("<") == 2
    assert answer.assessment.headline in html.unescape(html.unescape(inline))


def test_a_factual_run_has_a_report_too(tmp_path):
    page = rr.what_if(relaxation(), entangled()).report(tmp_path / "factual.html").read_text()
    assert "nothing was checked" in page and "Effect on" not in page


def test_refusals_leave_files_alone(answer, tmp_path):
    (tmp_path / "data.csv").write_text("kept")
    shorter = rr.what_if(relaxation(), entangled(), {"a": 0.5}, steps=3)
    for name, options, message in [
        ("data.csv", {}, "ends in .html"),
        ("r.html", {"variables": ["z"]}, "some of the answer's"),
        ("r.html", {"baseline": shorter}, "the answer's sizes"),
        ("r.html", {"baseline": relaxation()}, "an answer from what_if"),
        ("r.html", {"figures": {"mine": tmp_path / "data.csv"}}, "PNG"),
    ]:
        with pytest.raises(rr.ReRouteError, match=message):
            answer.report(tmp_path / name, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_the_page_opens_with_the_answer_and_plots_measurements_only_if_it_may(answer, tmp_path):
    effect = answer.effect.x.isel(time=slice(1, None))
    page = answer.report(tmp_path / "with.html").read_text()
    # Setting a to 0.5 raises it in some runs and lowers it in others, which the mean alone would hide.
    assert f"typically change by {float(abs(effect).mean()):.3g} K" in page
    assert f"The average is {float(effect.mean()):+.3g} K" in page
    assert "a typical run" in page and "Observed" not in page and "Interpolated" not in page
    assert "a typical run" not in answer.report(tmp_path / "without.html", measurements=False).read_text()
    assert pickle.loads(pickle.dumps(answer)).measurements is None


def test_each_run_is_summarised_over_its_own_steps():
    effect = xr.Dataset({"x": (BOTH, [[0, 1, 3, 5], [0, 1, np.nan, np.nan]])})
    margins = xr.DataArray([-3, 1], {"bound": ["low", "high"]})
    found = summarise(effect, lambda reduce: reduce(effect) + margins)["x"]
    assert (found.mean.value, found.end.value, found.end.bounds) == (2, 3, (0, 4))
    assert (
        found.sentence()
        == "x would be 2 higher on average (90% interval: -1 to +3, so it could go either way)."
    )
    swept = effect * xr.DataArray([1, 2, 3], {"dose": [0.5, 1.0, 1.5]})
    assert summarise(swept.transpose("dose", ...))["x"].sentence() == (
        "At dose = 0.5, x would be 2 higher on average. At dose = 1.5, x would be 6 higher on average."
    )
    unbounded = summarise(effect, lambda reduce: reduce(effect) + np.inf * margins)["x"]
    assert "unbounded, so it could go either way" in unbounded.sentence()
