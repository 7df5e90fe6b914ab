"""Run the notebooks, each from a clean kernel, and after each its solutions.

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
    parts = {each: nbformat.read(each, 4) for each in (path, *path.parent.glob(f"solutions/{path.name}"))}
    # The solutions begin by running their lesson, which this kernel has just done.
    cells = [cell for part in parts.values() for cell in part.cells if "%run " not in cell.source]
    whole = nbformat.NotebookNode(parts[path], cells=cells)
    execute(whole, cwd=path.parent, timeout=300, record_timing=False)
    print(f"{path.name}: {time.perf_counter() - started:.0f} s", flush=True)
    for each, part in parts.items() if options.save else ():
        nbformat.write(part, each)
