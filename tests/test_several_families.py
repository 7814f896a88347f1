import numpy as np
from support import EPG, TINY_LIFETIME, fingerprint, mpirun, rows, run

import epg

SMALL = {"updates": 3, "steps": 32, "population": 8, "epochs": 3, "workers": 1}
SETTINGS = {"lifetime.hidden": [8], "run.test_tasks": 2}


def test_the_scale_of_one_familys_rewards_does_not_change_theta():
    plain, loud = (
        epg.train(env=f"toy_envs:Doors,toy_envs:{side}", **SMALL, set=SETTINGS, out=side)
        for side in ("Side", "LoudSide")
    )
    assert all(row["update_ratio"] > 0 for row in plain.history)
    np.testing.assert_array_equal(plain.theta, loud.theta)
    for ours, theirs in zip(plain.history, loud.history, strict=True):
        assert ours["return_mean"] == theirs["return_mean"]
        assert ours["return_toy_envs:Side"] * 2**20 == theirs["return_toy_envs:LoudSide"]


def test_it_resumes_exactly_and_is_tested_on_each_family_and_on_others(refusal):
    train = [*EPG, *TINY_LIFETIME, "--env=toy_envs:Doors,toy_envs:Side", "--epochs=3"]
    run(*train, "--out=whole")
    run(*train, "--out=resumed", "--stop-after=1", status=75)
    run(*mpirun(2), *EPG, "--out=resumed", "--resume")
    assert fingerprint("whole") == fingerprint("resumed")
    assert len(rows("resumed")) == 3
    assert epg.load("whole").meta["settings"]["lifetime"]["loss"] == "credit"

    reports = epg.test("whole", tasks=2, workers=1)
    assert [report.env for report in reports] == ["toy_envs:Doors", "toy_envs:Side"]
    unseen = epg.test("whole", env="PointGoal", tasks=2, workers=1)
    assert list(unseen.results) == ["theta", "before"]
    assert "shows one family" in refusal("test", "whole", "--plot=curves.png")
