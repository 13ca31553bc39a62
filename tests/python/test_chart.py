"""The scripts that turn the benchmark's JSON and the sweep's CSV into the charts and tables of the manual."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from example_support import python

CHART = Path(__file__).parents[1] / "bench/chart.py"
SWEEP_CHART = Path(__file__).parents[1] / "sweep/chart.py"


def run_taking(microseconds):
    times = {"auto_us": microseconds, "serial_us": 1500, "chain_us": 40, "limit_us": 16, "host_us": 5}
    aims = {"target_us": 21, "chain_limit_us": 38, "chain_target_us": 41}
    row = {"id": "2", "name": "a list", "bytes": 6e7, "tb_per_s": 60 / microseconds, **times, **aims}
    return {"gpu": "some GPU", "rows": [row]}


def test_the_tables_give_the_median_run_and_the_chart_names_each_workload(tmp_path):
    pytest.importorskip("matplotlib")
    runs = [tmp_path / f"{microseconds}.json" for microseconds in (90, 10, 20)]
    for run in runs:
        run.write_text(json.dumps(run_taking(int(run.stem))))

    tables = python(CHART, tmp_path / "speed.svg", *runs)

    assert "| a list | 1,500 | 40.0 | 20.0 | 3.00 | 16.0 | 1.25 | 5.00 |" in tables
    assert "| a list | 40.0 | 38.0 |\n" in tables
    chart = (tmp_path / "speed.svg").read_text()
    assert "a list" in chart
    assert "some GPU" in chart


def test_the_sweeps_table_and_chart_judge_each_section_of_each_library(tmp_path):
    def sweep_taking(name, decode, lists):
        rows = [f"decode,a case,{us},1,2" for us in decode] + [f"lists,a case,{us},1,2" for us in lists]
        (tmp_path / f"{name}.csv").write_text("\n".join(["section,case,us,limit,budget", *rows]))
        return tmp_path / f"{name}.csv"

    before = sweep_taking("before", decode=[2] * 9 + [3.2], lists=[1] * 8 + [2.2] * 2)
    after = sweep_taking("after", decode=[2] * 9 + [3], lists=[1] * 7)

    table = python(SWEEP_CHART, tmp_path / "sweep.svg", before, after)

    assert "| decode | before | 9 of 10 | 1.60 | 2.00 | missed |" in table
    assert "| decode | after | 9 of 10 | 1.50 | 2.00 | met |" in table
    assert "| lists | before | 8 of 10 | 1.10 | 1.00 | missed |" in table
    chart = ElementTree.parse(tmp_path / "sweep.svg").getroot()
    assert {"decode", "lists", "8 of 10", "7 of 7"} <= set(chart.itertext())
    assert sum(element.get("d", "").count("h0") for element in chart) == 37  # a dot for each case
