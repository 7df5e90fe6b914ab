"""Signals end every chain, and a trace keeps its model."""

import copy
import pickle
import signal
import subprocess
import sys

import psutil
import pytest

from cardiobayes.inference import sample
from cardiobayes.inference.draws import model_of
from cardiobayes.models import fermi_hbm_nonspatial

ENDLESS = """
import signal, pymc as pm
from cardiobayes.inference import sample
signal.signal(signal.SIGINT, signal.default_int_handler)
with pm.Model(coords={"pixel": range(3)}):
    pm.Normal("level", dims="pixel")
    say = lambda draw, **_: draw.draw_idx or print(flush=True)
    sample(draws=10**6, cores=2, mp_ctx="fork", progressbar=False, callback=say)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_no_chain_outlives_a_signal_to_its_parent(name):
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        try:
            run.stdout.readline()
            chains = psutil.Process(run.pid).children()
            run.send_signal(getattr(signal, name))
            run.communicate(timeout=10)  # the pipes stay open for as long as any chain lives
        finally:
            run.kill()
    assert len(chains) == 2 and run.returncode


def test_a_copy_or_a_part_of_a_trace_keeps_its_model_and_a_pickle_does_not(tiny):
    trace = sample(model := fermi_hbm_nonspatial(tiny), 8, chains=1, random_seed=1, progressbar=False)
    for other in (trace.copy(), copy.deepcopy(trace), trace.isel(draw=slice(2, None))):
        assert model_of(other) is model
    with pytest.raises(ValueError, match="pass its model"):
        model_of(pickle.loads(pickle.dumps(trace)))
