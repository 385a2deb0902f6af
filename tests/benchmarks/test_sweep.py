import inspect
import itertools
import math
import sys

import pytest
import torch

from benchmarks.kernels import Case, plugin_class
from benchmarks.sweep import __main__ as command
from benchmarks.sweep import cliffs, running
from benchmarks.sweep.drawing import MOST_ELEMENTS, Range
from benchmarks.sweep.ranges import RANGES
from benchmarks.sweep.rows import DrawnRow, in_turns, numbered

TEMPLATE = DrawnRow("sweep", "", "", seed=1, shapes=(), peers=True, variants=False)


def sweep(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["sweep", "--seed", "1", *map(str, words)])
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
    return command.main()


def test_a_short_sweep_reaches_every_case_with_arguments_that_it_takes():
    drawn = list(itertools.islice(in_turns(TEMPLATE, []), 2 * len(RANGES)))
    assert {row.name for row in drawn} == set(RANGES)
    for row in drawn:
        arguments = {name: value for name, value in row.arguments.items() if name not in ("floats", "channels_last")}
        inspect.signature(RANGES[row.name].make).bind(None, **arguments)


def test_dynamic_rows_come_in_pairs_that_differ_only_in_their_batch():
    drawn = [numbered(TEMPLATE, "reduce", number) for number in range(300)]
    shapes = [row.arguments["shape"] for row in drawn]
    assert [row.shapes for row in drawn[:3]] == [("static",), ("dynamic",), ("dynamic",)]
    assert [shape[1:] for shape in shapes[1::3]] == [shape[1:] for shape in shapes[2::3]]
    assert len(set(shapes)) > 250
    assert MOST_ELEMENTS / 2 < max(map(math.prod, shapes)) <= MOST_ELEMENTS


def test_a_cliff_is_slower_than_its_peer_or_far_below_its_case():
    def result(ours, peer):
        return {"name": "case", "ours": {"static": ours}, "peers": {"eager": peer}, "copy": 10, "floor": 8}

    usual, slower, far_below = result(12, 30), result(12, 10), result(50, 100)
    assert cliffs.cliffs([usual, far_below, usual, slower, usual]) == [slower, far_below]
    assert cliffs.cliffs([far_below] * 3) == []


@pytest.mark.parametrize(("oracle", "status"), [(torch.nn.functional.relu6, 0), (torch.relu, 1)])
def test_a_wrong_result_fails_the_sweep_and_is_kept(monkeypatch, tmp_path, capsys, oracle, status):
    def make(data):
        return Case(plugin_class("CustomClipPlugin")(), [data.normal(999, scale=9)], oracle)

    monkeypatch.setitem(RANGES, "clip", Range(lambda draw: {}, make, False))
    for _ in range(2):
        assert sweep(monkeypatch, "--only", "clip:0", "--dry-run", "--json", tmp_path / "rows") == status
        assert f"1 rows were checked, and {status} failed" in capsys.readouterr().out
    assert len((tmp_path / "rows").read_text().splitlines()) == 1


@pytest.mark.parametrize("words", [["nothing"], ["--only", "clip"]])
def test_an_unknown_case_is_refused(monkeypatch, words):
    with pytest.raises(SystemExit, match="The cases are: layer_norm"):
        sweep(monkeypatch, *words)


@pytest.mark.gpu
def test_rows_are_checked_in_other_processes_and_then_timed(monkeypatch, tmp_path):
    assert sweep(monkeypatch, "clip", "--rows", 2, "--jobs", 1, "--json", tmp_path / "rows") == 0
    assert [cliffs.is_timed(each) for each in running.read(tmp_path / "rows", 1).values()] == [True, True]
