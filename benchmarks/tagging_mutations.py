"""Removes one acceptance term at a time from the sampler's source, and runs the exact-posterior test on it.

python benchmarks/tagging_mutations.py

Each mutant is compiled afresh, so this is too slow for the test suite. It fails if a mutant passes.
"""

import runpy
import sys
from pathlib import Path

from cardiobayes.inference.tagging import moves

TEST = runpy.run_path(str(Path(__file__).parents[1] / "tests/inference/tagging/test_moves.py"))
# Name, block share, and the text to replace.
MUTATIONS = [
    ("nothing", 0.2, "", ""),
    ("weight of the mapping", 0.0, " / max(clutter, 1)", ""),
    ("clutter count in a death", 0.0, "clutter + (own >= 0), constants", "clutter, constants"),
    ("clutter density", 0.0, " * constants.area", ""),
    ("reverse proposal's sum", 0.0, "rng.random() * returning < leaving", "True"),
    ("Gaussian's constant", 0.0, "_peak_density(g) * quad.odds", "quad.odds"),
    ("connectedness", 0.2, "    return whole", "    return True"),
    ("block's reverse weight", 1.0, "new - old", "new"),
    ("block's proposal sum", 1.0, "(1 + total * factor) /", "1 /"),
    ("block's Ising term", 1.0, "constants.ising_coupling * (state[j].quad < 0)", "0"),
]


def main() -> None:
    source, failed = Path(moves.__file__).read_text().replace("cache=True", "cache=False"), False
    print("| term removed | largest z |\n| --- | --- |")
    for name, block_share, old, new in MUTATIONS:
        assert old in source, f"the sampler no longer holds {old!r}"
        mutant = {"__name__": moves.__name__, "__package__": moves.__package__}
        exec(source.replace(old, new), mutant)
        z = TEST["largest_z"](TEST["small_model"](), block_share, mutant["run_sweeps"])
        failed |= (z > TEST["Z_LIMIT"]) != bool(old)
        print(f"| {name} | {z:.1f} |", flush=True)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
