"""Simulation-based calibration of the zoo: python benchmarks/calibration.py [SIMULATIONS] [MODEL ...]"""

import sys
from functools import partial

from cardiobayes import models
from cardiobayes.diagnostics import calibrate

if __name__ == "__main__":
    study = models.simulate_perfusion(1, pixels=60, frames=25).study()
    for name in sys.argv[2:] or ["fermi_lesion", "fermi_hbm_nonspatial", "fermi_hbm_unlabeled", "fermi_hbm"]:
        build, count = partial(getattr(models, name), study), int(sys.argv[1]) if sys.argv[1:] else 100
        print(name, calibrate(build, count, draws=100, random_seed=1, progressbar=False), flush=True)
