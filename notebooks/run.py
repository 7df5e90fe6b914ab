"""Run the notebooks, each from a clean kernel.

python notebooks/run.py [--save] [NOTEBOOK ...]
"""

import argparse
import time
from pathlib import Path

import nbformat
from nbclient import execute

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(Path(__file__).parent.glob("*.ipynb")))
parser.add_argument("--save", action="store_true", help="replace the committed outputs")
options = parser.parse_args()
for path in options.notebooks:
    started = time.perf_counter()
    notebook = execute(nbformat.read(path, 4), cwd=path.parent, timeout=300, record_timing=False)
    print(f"{path.name}: {time.perf_counter() - started:.0f} s", flush=True)
    if options.save:
        nbformat.write(notebook, path)
