import json
import sys

import pytest

from stream_app.cli.main import main

PLAIN = "--rates 0.04,0.05 --users-per-day 100"


@pytest.fixture
def simulate(monkeypatch, capsys, tmp_path):
    (tmp_path / "two.yaml").write_text(
        "experiments:\n"
        "- {name: quick, variants: [A, B], stop: {max_duration: 3d}}\n"
        "- {name: bandit, variants: [A, B], allocation: thompson, segments: [os],"
        " bandit: {period: 1m}}\n"
    )
    monkeypatch.chdir(tmp_path)

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["stream-app", "simulate", *arguments.split()])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


def test_json_is_one_object_that_depends_on_the_seed_alone(simulate):
    code, out, err = simulate(f"{PLAIN} --runs 40 --seed 3 --json")
    result = json.loads(out)
    assert (code, result["runs"]) == (0, 40)
    assert result["correct_ratio"] + result["wrong_ratio"] == pytest.approx(1)
    assert 40 < result["days_quantiles"]["p50"] < 50  # 200 conversions at 4.5 a day
    assert result["mean_lost_conversions"] == pytest.approx(result["mean_days"] / 2, rel=0.02)
    assert "100%" in err
    assert simulate(f"{PLAIN} --runs 40 --seed 3 --json")[1] == out
    assert simulate(f"{PLAIN} --runs 40 --seed 4 --json")[1] != out


def test_the_table_says_when_runs_were_cut_off(simulate):
    code, out, _ = simulate(f"{PLAIN} --runs 1 --max-days 10")
    assert code == 0
    assert "Still waiting for: min_conversions 1" in out
    assert "cut off" in out


def test_an_experiment_comes_from_a_file(simulate):
    _, out, _ = simulate(f"{PLAIN} --runs 3 --experiments two.yaml --name quick --json")
    assert json.loads(out)["reasons"] == {"max_duration": 3}


def test_every_part_of_a_scenario_has_a_flag(simulate):
    code, out, _ = simulate(
        "--rates 0.1 --rates 0.2 --segment-shares 3,1 --variants 3 --spread 0.1 --runs 2 --json"
        " --users-per-day 2000 --delays 1h,0,criteo --drift 1d:2 --lost-exposures 0,0,0.5"
        " --max-days 10"
    )
    assert (code, json.loads(out)["waiting_for"]["sample_ratio"]) == (0, 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--rates 4,5 --users-per-day 100", "from 0 to 1"),
        ("--rates nan,0.1 --users-per-day 100", "from 0 to 1"),
        ("--rates 0.1,x --users-per-day 100", "--rates"),
        ("--rates 0.1,0.2 --users-per-day 0", "users per day"),
        ("--rates 0.1,0.2 --users-per-day 1e8 --exact", "limit"),
        (f"{PLAIN} --runs 0", "runs"),
        (f"{PLAIN} --seed -1", "seed"),
        (f"{PLAIN} --variants 3", "3 variants"),
        (f"{PLAIN} --variants 1000", "2 to 100"),
        (f"{PLAIN} --delays 2", "duration"),
        (f"{PLAIN} --drift 2d", "WHEN:FACTOR"),
        (f"{PLAIN} --segment-shares 1,2", "segment share"),
        (f"{PLAIN} --max-days 1e9", "days"),
        (f"{PLAIN} --experiments none.yaml", "none.yaml"),
        (f"{PLAIN} --experiments two.yaml", "--name"),
        (f"{PLAIN} --experiments two.yaml --name bandit", "periods"),
    ],
)
def test_bad_input_is_refused_by_name(simulate, arguments, cause):
    code, out, err = simulate(arguments)
    assert (code, out) == (2, "")
    assert cause in err
