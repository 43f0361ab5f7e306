"""A resume goes on from its own work alone, one job writes at a time, and an answer keeps its values."""

import gc
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from toys import linear_emulator, relaxation, relaxation_data, same_weights, weights

import sci_reroute as rr
from sci_reroute.engine import checkpoints, ledger

FORMATS = ["run.zarr", "run.nc"]
DATA = relaxation_data(3, 12)
OFTEN = {"chunk": 3, "restart_seconds": 0}


class Stop:
    """An observer that does `action` at its n-th chunk, and by default interrupts."""

    def __init__(self, n=0, action=None):
        self.n, self.action, self.seen = n, action, 0

    def __call__(self, arms):
        self.seen += 1
        if self.seen == self.n:
            if self.action is None:
                raise KeyboardInterrupt
            self.action()

    def state(self):
        return None

    def restore(self, state):
        pass


def ask(path, a=2.0, stop=None, **options):
    return rr.what_if(relaxation(), DATA, {"a": a}, out=path, observers=[stop or Stop()], **OFTEN | options)


def stopped(path, a=2.0, **options):
    with pytest.raises(KeyboardInterrupt):
        ask(path, a, Stop(4), **options)


def assert_answers(answer, a):
    xr.testing.assert_identical(answer.effect.compute(), ask(None, a).effect)


def rerouted(pathway=None, offset=0.0, rate=0.1, gain=1.0):
    emulator = rr.Emulator(
        lambda f: {"T": f["T"] + rate * (f["x"] + offset - f["T"])}, ["T", "x", "s"], ["T"]
    )
    model = rr.ReRouted(emulator, {"s": 0.0}, pathway or linear(0.05))
    model.gains["s"] = gain
    return model


def linear(k):
    return lambda fields, reference: {"T": k * (fields["s"] - reference["s"])}


def kinked(k):
    return lambda fields, _: {"T": 0.05 * fields["s"] + k * (0.02 - (fields["s"] - 0.3).abs()).clamp(min=0)}


RAMP = xr.DataArray(np.linspace(0, 1, 101), dims="time")
PULSE = xr.DataArray(np.arange(101) == 17, dims="time").astype(float)
CHANGES = {
    "closure": (lambda new: rerouted(linear(0.05 + 0.001 * new)), 1.0, 0),
    "under a ramp": (lambda new: rerouted(linear(0.05 + 0.05 * new)), RAMP, 0),
    "in one step of a ramp": (lambda new: rerouted(kinked(1.0 + new)), RAMP, 0),
    "beside a large state": (lambda new: rerouted(linear(0.001 + 0.001 * new), 1e5), 1.0, 1e5),
    "formula": (lambda new: rerouted(rr.Formula({"T": f"{1 + new} * (s - s_ref)"})), 1.0, 0),
    "gain": (lambda new: rerouted(gain=1.0 + new), 1.0, 0),
    "network": (lambda new: rerouted(rate=0.1 + 0.001 * new, offset=288), 1.0, 288),
    "zero at the start": (lambda new: rerouted(lambda f, _: {"T": (1 + new) * f["T"] * f["s"]}), PULSE, 0),
}


@pytest.mark.parametrize(("build", "s", "offset"), CHANGES.values(), ids=CHANGES)
def test_a_what_if_does_not_resume_after_a_change_of_code(tmp_path, build, s, offset):
    data = xr.Dataset({"T": ("trajectory", [offset + 0.0] * 2), "x": ("trajectory", [1.0, 2.0]), "s": 0.0})
    options = {"steps": 100, "start": 5, "chunk": 20, "restart_seconds": 0}

    def call(new, stop, out=tmp_path / "run.nc"):
        return rr.what_if(build(new), data, {"s": s}, out=out, observers=[stop], **options).effect.compute()

    with pytest.raises(KeyboardInterrupt):
        call(False, Stop(4))
    with pytest.raises(rr.ReRouteError, match="differs in its pathway or network"):
        call(True, Stop())
    xr.testing.assert_identical(call(False, resumed := Stop()), call(False, Stop(), None))
    assert resumed.seen == 3


def test_a_pulse_is_probed_in_a_query_too_large_to_probe_whole(tmp_path):
    data = xr.Dataset({"T": (("trajectory", "cell"), np.zeros((1, 20_000))), "x": 1.0, "s": 0.0})
    options = {"steps": 100, "mean": "all", "chunk": 20, "restart_seconds": 0, "out": tmp_path / "run.nc"}
    with pytest.raises(KeyboardInterrupt):
        rr.what_if(rerouted(), data, {"s": PULSE}, observers=[Stop(4)], **options)
    with pytest.raises(rr.ReRouteError, match="pathway or network"):
        rr.what_if(rerouted(linear(0.06)), data, {"s": PULSE}, observers=[Stop()], **options)


def test_training_does_not_resume_after_a_change_of_pathway_or_gain(tmp_path):
    def train(k, gain=1.0):
        model = rr.ReRouted(linear_emulator(), {"a": 0.5}, lambda f, r: {"x": k * (f["a"] - r["a"])})
        model.gains["a"] = gain
        rr.finetune(model, relaxation_data(), updates=3, calibrate=False, out=tmp_path)

    train(0.05)
    train(0.05)
    with pytest.raises(rr.ReRouteError, match="another pathway"):
        train(0.0505)
    with pytest.raises(rr.ReRouteError, match="gains"):
        train(0.05, gain=2.0)


@pytest.mark.parametrize("name", FORMATS)
def test_an_answer_keeps_its_values_when_its_file_is_overwritten(tmp_path, name):
    answers = {a: ask(tmp_path / name, a, overwrite=True) for a in (1.0, 2.0, 3.0)}
    for a in answers:
        assert_answers(answers[a], a)
    assert_answers(pickle.loads(pickle.dumps(answers[1.0])), 1.0)
    del answers
    gc.collect()
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", FORMATS)
def test_an_answer_refuses_results_that_another_program_put_in_its_place(tmp_path, name):
    answer = ask(tmp_path / name)
    ask(tmp_path / "other" / name, 3.0)
    ledger.remove(tmp_path / name)
    shutil.move(tmp_path / "other" / name, tmp_path)
    with pytest.raises(rr.ReRouteError, match="replaced or removed"):
        answer.effect.compute()


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("overwrite", [True, False])
def test_earlier_results_stay_until_the_new_are_whole(tmp_path, name, overwrite):
    ask(path := tmp_path / name, 1.0)
    stopped(path, overwrite=True)
    assert_answers(rr.open_answer(path), 1.0)
    assert_answers(ask(path, stop=(resumed := Stop()), overwrite=overwrite), 2.0)
    assert resumed.seen == 2
    with pytest.raises(rr.BlowUp):
        ask(path, 1e308 if rr.open_answer(path).effect["x"].dtype == float else 3e38, overwrite=True)
    assert_answers(rr.open_answer(path), 2.0)


@pytest.mark.parametrize("name", FORMATS)
def test_a_stopped_run_opens_as_far_as_it_got_and_resumes_meanwhile(tmp_path, name):
    stopped(path := tmp_path / name)
    early = rr.open_answer(path)
    with pytest.raises(rr.ReRouteError, match="differs in its data or intervention"):
        ask(path, 3.0)
    assert_answers(ask(path, stop=(resumed := Stop())), 2.0)
    assert resumed.seen == 2
    xr.testing.assert_identical(early.effect.compute(), ask(None).effect.isel(time=slice(7)))


def test_a_stopped_run_whose_file_is_broken_starts_again(tmp_path):
    stopped(path := tmp_path / "run.nc")
    (draft,) = tmp_path.rglob("run.nc")
    draft.write_bytes(draft.read_bytes()[:100])
    assert_answers(ask(path), 2.0)


def test_a_second_writer_is_refused(tmp_path):
    def write_too():
        with pytest.raises(rr.ReRouteError, match="is writing to"):
            ask(tmp_path / "run.zarr", 3.0, overwrite=True)

    assert_answers(ask(tmp_path / "run.zarr", stop=Stop(2, write_too)), 2.0)
    with ledger.Ledger(tmp_path / "training").locked(), pytest.raises(rr.ReRouteError, match="is writing to"):
        rr.finetune(linear_emulator(), DATA, updates=1, out=tmp_path / "training")


@pytest.mark.parametrize("fails_at", [1, 3])
def test_a_model_whose_disk_filled_resumes_without_being_built_again(tmp_path, monkeypatch, fails_at):
    model, unbroken, write, calls = linear_emulator(), linear_emulator(), checkpoints.write_snapshot, []

    def filling(*arguments):
        calls.append(None)
        return Path("/dev/full").write_text("x") if len(calls) == fails_at else write(*arguments)

    monkeypatch.setattr(checkpoints, "write_snapshot", filling)
    with pytest.raises(rr.ReRouteError, match=r"No space left.*repeat the call"):
        rr.finetune(model, DATA, updates=8, out=tmp_path)
    rr.finetune(model, DATA, updates=8, out=tmp_path)
    rr.finetune(unbroken, DATA, updates=8)
    assert same_weights(weights(model), weights(unbroken))


@pytest.mark.parametrize("moves", range(3))
def test_publishing_that_was_cut_short_is_completed_and_never_mixes(tmp_path, monkeypatch, moves):
    def publish(text, names):
        with (book := ledger.Ledger(tmp_path)).locked():
            book.draft(text).mkdir(parents=True)
            for name in names:
                (book.draft(text) / name).write_text(text)
            book.publish("stage", text, {name: ledger.hash_file(book.draft(text) / name) for name in names})

    def contents():
        return {path.name: path.read_text() for path in tmp_path.glob("?")}

    publish("old", "abc")
    replace, done = Path.replace, []

    def cut_short(path, target):
        if len(target.name) == 1 and (done.append(target) or len(done) > moves):
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", cut_short)
        publish("new", "bcd")
    assert "old" not in contents().values()
    with ledger.Ledger(tmp_path).locked():
        assert contents() == dict.fromkeys("bcd", "new")


def test_random_kills_and_full_disks_change_nothing(tmp_path):
    script = Path(__file__).parents[2] / "benchmarks" / "faults.py"
    kinds, out = ["zarr", "netcdf", "training", "run-folder"], tmp_path / "faults.json"
    command = [sys.executable, script, *kinds, "--faults", "6", "--out", out]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert ended.returncode == 0, ended.stderr
    for counts in json.loads(out.read_text()).values():
        assert counts["kills"] == counts["full disks"] == 3
        assert counts["equal to an unbroken run"] == counts["trials"], ended.stderr
        assert counts["earlier results lost"] == counts["unclear errors"] == 0, ended.stderr
