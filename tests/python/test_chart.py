"""The script that turns the benchmark's JSON into the chart and tables of the manual."""

import json
from pathlib import Path

import pytest

from example_support import python

CHART = Path(__file__).parents[1] / "bench/chart.py"


def run_taking(microseconds):
    times = {"auto_us": microseconds, "serial_us": 1500, "chain_us": 40, "limit_us": 16, "host_us": 5}
    aims = {"target_us": 21, "chain_limit_us": 38, "chain_target_us": 41}
    row = {"id": "2", "name": "a list", "bytes": 6e7, "tb_per_s": 60 / microseconds, **times, **aims}
    return {"gpu": "some GPU", "rows": [row, {"id": "2/fp16", "name": "of the sweep", "base": "2"}]}


def test_the_tables_give_the_median_run_and_the_chart_names_each_workload(tmp_path):
    pytest.importorskip("matplotlib")
    runs = [tmp_path / f"{microseconds}.json" for microseconds in (90, 10, 20)]
    for run in runs:
        run.write_text(json.dumps(run_taking(int(run.stem))))

    tables = python(CHART, tmp_path / "speed.svg", *runs)

    assert "| 2 | a list | 1,500 | 40.0 | 20.0 | 3.00 | 16.0 | 1.25 | 21.0 | 5.00 |" in tables
    assert "| 2 | 40.0 | 38.0 | 41.0 |" in tables
    chart = (tmp_path / "speed.svg").read_text()
    assert "a list" in chart
    assert "some GPU" in chart
    assert "of the sweep" not in tables + chart
