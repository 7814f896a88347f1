"""A resume notices a change to the environment's data, and none where there is none."""

from pathlib import Path

import pytest

import epg

ENV = """
from pathlib import Path
from hazard_envs import Valve

class Env(Valve):
    def __init__(self):
        super().__init__()
        self.rare = Path("rare" + ".txt").read_text()
"""


@pytest.mark.slow
def test_an_edit_to_data_that_no_step_reaches_voids_the_best_score(capfd):
    Path("with_data.py").write_text(ENV)
    options = {"env": "with_data:Env", "algo": "ars", "workers": 1, "out": "run", "resume": True}
    notes = []
    for epochs, text in enumerate("aab", 1):
        Path("rare.txt").write_text(text)
        epg.train(**options, epochs=epochs)
        notes.append("has changed" in capfd.readouterr().err)
    assert notes == [False, False, True]
