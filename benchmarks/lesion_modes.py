"""Whether `fermi_hbm` converges on fresh lesion phantoms, many of them thin lesions in a varying wall.

python benchmarks/lesion_modes.py [FIRST_SEED [COUNT]]
"""

import logging
import sys
import time

import numpy as np

from cardiobayes.inference import sample
from cardiobayes.models import Lesion, fermi_hbm, simulate_perfusion


def phantom(seed):
    rng = np.random.default_rng(seed)
    lesion = Lesion(
        angle=rng.uniform(0, 360),
        width=rng.uniform(50, 130),
        deficit=rng.uniform(0.3, 0.55),
        depth=rng.choice([0.3, 0.4, 0.5, 1.0]),
    )
    pixels, variation = int(rng.integers(300, 900)), rng.uniform(0.06, 0.16)
    return simulate_perfusion(seed, lesions=[lesion], pixels=pixels, variation=variation)


if __name__ == "__main__":
    first = int(sys.argv[1]) if len(sys.argv) > 1 else int(time.time()) % 100_000
    logging.disable(logging.WARNING)
    for seed in range(first, first + (int(sys.argv[2]) if len(sys.argv) > 2 else 20)):
        study, start = phantom(seed).study(), time.process_time()
        posterior = sample(fermi_hbm(study), random_seed=seed, cores=1, progressbar=False).posterior
        seconds, burdens = (
            time.process_time() - start,
            posterior["lesion_burden"].mean("draw").values.round(2),
        )
        print(f"{seed}: {len(study.pixels)} pixels, {seconds:.1f} CPU s, burdens {burdens}.", end=" ")
        print(posterior.attrs["convergence"], flush=True)
