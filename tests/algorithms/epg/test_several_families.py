import numpy as np
import pytest
from support import fingerprint

import epg

SMALL = {"updates": 3, "steps": 32, "population": 8, "epochs": 3, "workers": 1}
SETTINGS = {"lifetime.hidden": [8], "run.test_tasks": 2}


def train(side, **options):
    return epg.train(env=f"toy_envs:{side},PointGoal", **SMALL, set=SETTINGS, **options)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return train("Side", out=tmp_path_factory.mktemp("plain"))


@pytest.mark.slow
def test_neither_one_familys_scale_nor_a_stop_changes_theta(plain):
    assert not train("LoudSide", out="loud", stop_after=1).finished
    loud = epg.train(out="loud", resume=True, workers=1)
    assert fingerprint(plain.path)[0] == fingerprint("loud")[0]
    assert np.abs(plain.theta[:12]).min() > 0
    for ours, theirs in zip(plain.history, loud.history, strict=True):
        assert ours["return_mean"] == theirs["return_mean"]
        assert ours["return_toy_envs:Side"] * 2**20 == theirs["return_toy_envs:LoudSide"]


@pytest.mark.slow
def test_it_is_tested_on_each_of_its_families_and_fits_others(plain, refusal):
    reports = epg.test(plain, tasks=2, workers=1)
    assert [report.env for report in reports] == ["toy_envs:Side", "PointGoal"]
    unseen = epg.test(plain, env="toy_envs:Windy", tasks=2, workers=1)
    assert list(unseen.results) == ["theta", "before", "initial"]
    assert unseen.results == reports[0].results  # it differs from Side in its tasks' type alone
    assert "shows one family" in refusal("test", plain.path, "--plot=curves.png", "--workers=1")
