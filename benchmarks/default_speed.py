"""The default model to a converged posterior, beside least squares: python benchmarks/default_speed.py [CASES]

CASES is a folder of reference cases, whose real scans are then timed too.
"""

import json
import os
import sys
import time
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from cardiobayes.inference import fit_least_squares, sample
from cardiobayes.models import fermi_lesion, simulate_perfusion, simulate_scanner
from cardiobayes.workflows.cli import build_parser
from cardiobayes.workflows.perfusion.pipeline import load


def studies(cases):
    for seed in range(7000, 7004):
        yield f"scanner-like, seed {seed}", simulate_scanner(seed).study()
    for pixels, frames in [(200, 40), (2000, 40), (200, 400)]:
        yield "clean", simulate_perfusion(7000, pixels=pixels, frames=frames).study()
    for case in sorted(cases.resolve().glob("real-*")) if cases else ():
        os.chdir(case)
        words = json.loads(Path("case.json").read_text())["arguments"].split()
        yield case.name, load(build_parser().parse_args([*words, "--out", "unused"]))[0]


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def row(name, study):
    trace, seconds = timed(lambda: sample(fermi_lesion(study), random_seed=1, progressbar=False))
    peer = timed(lambda: fit_least_squares(study))[1]
    facts = {"input": name, "pixels": len(study.pixels), "frames": len(study.times)}
    times = {"s": seconds, "least squares s": peer, "ratio": seconds / peer}
    return facts | times | {"converged": trace.posterior.attrs["converged"]}


if __name__ == "__main__":
    with threadpool_limits(1):
        row("loads the kernels", simulate_perfusion(0, pixels=100).study())
        rows = [row(*each) for each in studies(Path(sys.argv[1]) if sys.argv[1:] else None)]
    print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".1f"))
