"""The `cardiobayes` command. A command's work is imported only when it runs, so `--help` is instant."""

import argparse
import atexit
import gc
import importlib
import io
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from ..imaging.errors import InputError
from .options import Parser, add_run_arguments, add_study_arguments, count, whole_number
from .perfusion import options as perfusion_options
from .signals import INTERRUPTED, INTERRUPTED_STATUS, stop_on_signals
from .tagging import options as tagging_options

#: The module whose `run(options)` carries out each command. It may return an exit status.
RUNNERS = {
    "perfusion": ".perfusion.exam",
    "masks": ".perfusion.masks",
    "track": ".tagging.pipeline",
    "cohort": ".cohort.driver",
    "reserve": ".perfusion.reserve",
    "population": ".population",
    "report": ".redraw",
    "models": ".perfusion.zoo",
    "demo": ".demo",
}


def build_parser() -> Parser:
    parser = Parser(
        prog="cardiobayes", description="Bayesian cardiac MRI: perfusion and tagging. For research only."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    parser.commands = commands.choices

    def add_command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    for name, purpose, module in (
        ("perfusion", "map blood flow and lesions from a first-pass scan", perfusion_options),
        ("track", "track a tagged cine and measure strain", tagging_options),
    ):
        command = add_command(name, purpose)
        add_study_arguments(command)
        module.add_arguments(command)

    perfusion_options.add_mask_arguments(
        add_command("masks", "find the wall and the blood pool, to look at or correct")
    )

    add = add_command("cohort", "run every study of a manifest on Dask").add_argument
    add("manifest", metavar="MANIFEST.csv", type=Path, help="columns id, command, series and one per option")
    add("--out", metavar="DIR", type=Path, required=True, help="gets a folder per study, and cohort.csv")
    add("--scheduler", metavar="ADDRESS", help="a running Dask scheduler (default: start a local cluster)")
    add("--workers", metavar="N", type=count, help="the local cluster's processes (default: one per core)")
    add("--seed", metavar="N", type=whole_number, default=0, help="for rows without a seed (default 0)")
    add("--quiet", action="store_true", help="show no progress")

    add = add_command("reserve", "divide stress flow by rest flow, segment by segment").add_argument
    add("stress", metavar="STRESS", type=Path, help="the result folder of the stress scan")
    add("rest", metavar="REST", type=Path, help="the result folder of the rest scan")
    add("--out", metavar="DIR", type=Path, required=True, help="folder for the results")

    command = add_command("population", "regress a cohort's flow, reserve or strain on covariates")
    add = command.add_argument
    add("cohort", metavar="COHORT", type=Path, help="the folder that cardiobayes cohort wrote")
    add("covariates", metavar="COVARIATES.csv", type=Path, help="a row per scan: id, subject and any others")
    add("--formula", metavar="TEXT", required=True, help='such as "flow ~ treatment + age"')
    add_run_arguments(command)

    add = add_command("report", "redraw a report from saved results, without sampling").add_argument
    add("folder", metavar="DIR", type=Path, help="a result folder")

    add = add_command("models", "list the perfusion models and what they assume").add_argument
    add("--no-graphs", action="store_true", help="leave out each model's variables, which is quicker")

    add_run_arguments(add_command("demo", "simulate a perfusion scan and a tagged cine, and analyse both"))
    return parser


def run_command(options: argparse.Namespace) -> int:
    if "out" in options:
        from .output import require_own_folder

        require_own_folder(options)
    status = importlib.import_module(RUNNERS[options.command], __package__).run(options)
    return status if isinstance(status, int) else 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 when done, 1 for a failure, 2 for bad input and 130 if interrupted."""
    if arguments is None and threading.current_thread() is threading.main_thread():
        stop_on_signals()
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # idle BLAS threads spin, on cores that have other work
        # The scientific imports make about a million lasting objects, which the cycle collector would rescan.
        gc.set_threshold(2_000_000)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # an id that the console cannot show must not end a run
    try:
        return run_command(build_parser().parse_args(arguments))
    except InputError as fault:
        return _fail(fault, 2)
    except BrokenPipeError:  # a pager was closed
        return 1
    except OSError as fault:
        return _fail(fault, 1)
    except KeyboardInterrupt:
        return _fail(INTERRUPTED, INTERRUPTED_STATUS)
    except Exception as fault:
        if isinstance(fault, MemoryError) or isinstance(fault.__cause__, MemoryError):  # a chain's is wrapped
            return _fail(
                "there is not enough memory for this input; try fewer --slices, --draws or --cores", 2
            )
        raise


def _fail(message: object, status: int) -> int:
    print("cardiobayes:", " ".join(str(message).splitlines()), file=sys.stderr)
    return status


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("cardiobayes", version("cardiobayes"))
        parser.exit()
