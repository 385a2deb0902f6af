import dataclasses

import pytest
import torch

from benchmarks.kernels import Between, Case, benchmark, enqueue, plugin_class, rows, tuned
from benchmarks.kernels.rows import Row


def row_of(monkeypatch, make, **arguments):
    monkeypatch.setattr(rows, "benchmarks_in", lambda topic: {"case": benchmark(small=arguments)(make)})
    return Row("topic", "case", "small", seed=1, shapes=("static",), peers=True, variants=True)


def one_element_off(x):
    y = x.clamp(0, 6)
    y[0] += 1
    return y


@pytest.mark.parametrize(
    ("oracle", "failures"),
    [(torch.nn.functional.relu6, []), (torch.relu, ["static"]), (one_element_off, ["static"])],
    ids=["right", "wrong", "one element off"],
)
def test_a_result_that_differs_from_the_oracle_fails_its_row(monkeypatch, oracle, failures):
    def make(data):
        return Case(plugin_class("CustomClipPlugin")(), [data.normal(50_000, scale=4)], oracle)

    assert list(rows.run(rows.dry_run, row_of(monkeypatch, make))["failures"]) == failures


def test_drawn_sizes_follow_the_seed(monkeypatch):
    row = row_of(monkeypatch, one_element_off, shape=(Between(1, 10**9, step=2), 3))
    assert row.arguments == row.arguments != dataclasses.replace(row, seed=2).arguments
    assert row.arguments["shape"][0] % 2 == 1


def test_variants_keep_the_fields_and_change_class_variables():
    plugin = plugin_class("CustomClipPlugin")(clipMax=3)
    variants = tuned(plugin, version=["7", "8"])
    assert [(each.version, each.clipMax) for each in variants.values()] == [("7", 3), ("8", 3)]
    assert plugin.version == "1"
    with pytest.raises(AttributeError):
        tuned(plugin, verison=["7"])


@pytest.mark.gpu
@pytest.mark.parametrize("from_ptx", [False, True])
def test_a_row_can_be_compiled_ahead_of_its_timing(from_ptx):
    row = rows.Row(
        "clip", next(iter(rows.benchmarks_in("clip"))), "small", 0, ("static",), False, False, False, from_ptx
    )
    assert rows.run(rows.prepare, row)["failures"] == {}


def test_the_host_time_of_a_channels_last_plugin_can_be_measured(monkeypatch, capsys):
    name = "carafe_channels_last"
    chosen = {name: rows.benchmarks_in("detection")[name]}
    monkeypatch.setattr(enqueue, "benchmarks_in", lambda topic: chosen)
    monkeypatch.setattr("sys.argv", ["enqueue", "detection"])
    enqueue.main()
    printed, *nanoseconds = capsys.readouterr().out.splitlines()[-1].split()
    assert printed == name and [each.isdigit() for each in nanoseconds] == [True, True]
