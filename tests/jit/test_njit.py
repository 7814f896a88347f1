"""numba's compilation, as epg sets it up."""

from pathlib import Path

from support import EPG, TINY, run


def test_a_run_with_numba_switched_off_gets_one_message():
    refused = run(*EPG, *TINY, "--out=run", env={"NUMBA_DISABLE_JIT": "1"}, status=2)
    (message,) = refused.stderr.splitlines()
    assert message.endswith("Unset NUMBA_DISABLE_JIT.")
    assert not Path("run").exists()
