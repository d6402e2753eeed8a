import json
import subprocess
import sys
from functools import partial

import pytest

from bench import harness, report
from bench.harness import Contender, Scenario
from bench.measure import Load, RoundFailed, Sample
from bench.scenarios import SCENARIOS


def scripted(name, rates, order):
    """A contender that reaches these rates, and fails once they run out."""

    def measure(load, folder):
        order.append(name)
        if not rates:
            raise RoundFailed("a wrong reply")
        return Sample(rates.pop(0), None, None, None, None, generator_cpu_percent=90)

    return Contender(name, lambda: "1.0", measure)


def run(contenders, folder):
    scenario = Scenario("demo", "A demo", Load(1, 1, 1), contenders)
    return report.sum_up(scenario, harness.run(scenario, 3, folder))


def test_contenders_take_turns_and_are_compared_by_their_medians(tmp_path):
    order = []
    contenders = [scripted("tercet", [900, 300, 400], order), scripted("x", [10, 200, 100], order)]
    outcome = run(contenders, tmp_path)
    assert order == ["tercet", "x", "x", "tercet", "tercet", "x"]
    assert outcome.tercet_ratios == {"x": 4}
    table = report.render(outcome)
    assert "x 1.0 100 10.0-200 90.0 4.00" in " ".join(table.split())
    assert "the load generator was near its limit" in table


def test_a_missing_or_failing_rival_gets_a_reason_and_no_figures(tmp_path):
    absent = Contender("absent", partial(harness.package_version, "absent"), None)
    outcome = run([scripted("tercet", [1, 2, 3], []), scripted("x", [5], []), absent], tmp_path)
    assert list(outcome.medians) == ["tercet"]
    table = report.render(outcome)
    assert "x FAILED: a wrong reply" in table
    assert "absent was skipped: absent is not installed" in table


@pytest.mark.parametrize("name", SCENARIOS)
def test_tercet_gets_through_each_scenario(name, tmp_path):
    options = ["--only", "tercet", "--rounds", "1", "--warmup", "0.05", "--duration", "0.3"]
    command = [sys.executable, "-m", "bench", name, *options, "--output", tmp_path]
    finished = subprocess.run(command, cwd=harness.CHECKOUT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert SCENARIOS[name].title in finished.stdout
    [file] = tmp_path.iterdir()
    [outcome] = json.loads(file.read_text())["scenarios"]
    assert outcome["medians"]["tercet"]["per_second"] > 0
