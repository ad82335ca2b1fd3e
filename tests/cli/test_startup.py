"""The command makes its imports cheaper, but only in its own process."""

import gc
import json
import subprocess
import sys

from sfumato.cli import main

_COMMAND = """
import atexit, gc, json, sys, types
from sfumato.cli import main

def run_name(*_):
    seen = {"collecting": gc.isenabled(), "set aside": gc.get_freeze_count()}
    atexit.register(lambda: sys.stdout.write(json.dumps(seen)))
    raise ValueError("No such model.")

sys.modules["sfumato.cli.name"] = types.SimpleNamespace(run_name=run_name)
sys.exit(main())
"""


def test_the_work_is_collected_and_the_exit_is_an_ordinary_one():
    ran = subprocess.run([sys.executable, "-c", _COMMAND, "name", "fit"], capture_output=True)
    seen = json.loads(ran.stdout)
    assert seen["collecting"]
    assert seen["set aside"] > 1000
    assert (ran.returncode, ran.stderr.strip()) == (1, b"Error: No such model.")


def test_a_program_that_runs_a_command_keeps_its_collector(tmp_path):
    before = gc.isenabled(), gc.get_freeze_count()
    assert main(["name", str(tmp_path / "absent")]) == 1
    assert gc.isenabled() == before[0]
    assert gc.get_freeze_count() <= before[1]


_DEFERRED = """
import sys
from sfumato.cli.startup import importing, owning_process

with owning_process(), importing():
    import sklearn.base, numpy, scipy.stats
assert "scipy.stats.distributions" not in sys.modules
from scipy.stats.mstats import gmean
numpy.testing.assert_allclose([scipy.stats.norm.cdf(0), gmean([1, 4])], [0.5, 2])
"""


def test_a_deferred_module_loads_when_it_is_used():
    subprocess.run([sys.executable, "-c", _DEFERRED], check=True)
