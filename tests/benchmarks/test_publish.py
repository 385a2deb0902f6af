import json
import shutil

import pytest

from benchmarks import publish


def result(plugin, ours, **peers):
    described = {"name": plugin.lower(), "size": "usual", "arguments": {"rows": 8}, "plugin": plugin, "failures": {}}
    return described | {"ours": {"static": ours}, "peers": peers, "not_graphed": [], "floor": 1.0, "copy": 1.0}


def test_the_summary_has_the_default_rules_and_the_full_table_has_every_row(tmp_path, monkeypatch):
    pages = [shutil.copy(publish.DOCS / name, tmp_path / name) for name in ("performance.md", "kernel-times.md")]
    rows = [
        result("SortPlugin", 10, eager=20, compile=30),
        result("SortPlugin", 10, eager=90, compile=80),
        result("GeluPlugin", 10, eager=70),
    ]
    report = {"gpu": "H100", "GB/s": 1, "torch": "2", "triton": "3", "seed": 0, "rows": rows}
    (tmp_path / "results.json").write_text(json.dumps(report))
    monkeypatch.setattr(publish, "DOCS", tmp_path)
    monkeypatch.setattr(publish, "chart", lambda *_: None)  # It needs matplotlib, which only the benchmarks install.
    monkeypatch.setattr("sys.argv", ["publish", str(tmp_path / "results.json")])
    publish.main()
    summary, table = (page.read_text() for page in pages)
    assert "| `sort`, `top-k-of-selected` | 4.0x | 2.0x to 8.0x | PyTorch or torchvision, `torch.compile` |" in summary
    assert "`gelu`" not in summary and "`relu6`" in summary.partition("not in the table")[2]
    assert table.count("usual: rows 8") == 3 and "7.00x" in table


def test_runs_are_joined_by_case_and_the_later_row_wins():
    run = {"gpu": "H100", "torch": "2", "triton": "3", "seed": 0}
    large = result("Sort", 3) | {"size": "large"}
    first = run | {"rows": [result("Sort", 1), result("Gelu", 2)]}
    second = run | {"rows": [large, result("Sort", 4)]}
    assert publish.merge([first, second])["rows"] == [result("Sort", 4), large, result("Gelu", 2)]
    with pytest.raises(SystemExit, match=r"gpu \(H100, H200\)"):
        publish.merge([first, second | {"gpu": "H200"}])


def test_a_network_is_compared_with_its_fastest_peer_unless_it_has_no_plugins():
    ours = {"default": {"plugins": 0, "time": 100}, "--rule relu6": {"plugins": 35, "time": 125, "rest": 80}}
    row = {"title": "Net", "peers": {"slow": 200, "fast": 100}, "ours": ours}
    assert list(publish.networks_table({"gpu": "H100", "torch": "2", "triton": "3", "networks": [row]}))[-2:] == [
        "| Net | default | 0 | 100 | the same network |  |  |",
        "|  | `--rule relu6` | 35 | 125 | 100, fast | 0.80x | 1.25x |",
    ]


def test_a_page_without_its_markers_is_an_error(tmp_path):
    (page := tmp_path / "page.md").write_text("No markers.\n")
    with pytest.raises(SystemExit, match="lacks the comments"):
        publish.replace_table(page, "kernels", ["table"])
