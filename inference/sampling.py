"""`sample`: choose the steps for a model, start its chains, and run them until they have converged."""

import copy
import logging
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from multiprocessing import current_process, get_context
from multiprocessing.context import BaseContext
from typing import Any, Literal

import numpy as np
import pymc as pm
import xarray as xr
from joblib import cpu_count
from pymc.initial_point import make_initial_point_fns_per_chain
from pymc.sampling import parallel
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods.compound import BlockedStep, CompoundStep
from rich.progress import Progress
from threadpoolctl import threadpool_limits

from ..models.perfusion.parts import origin_of
from .chains import Chain, Draw, Leg, Point, running
from .draws import remember_model
from .graph.density import Density, building_graphs
from .perfusion.relative import make_relative
from .perfusion.results import describe
from .preview import PREVIEW_DRAWS, Preview, mark_as_preview
from .steps.perfusion import PerfusionStep
from .steps.plan import plan_of, step_for, summary_of
from .stopping import Verdict, judge
from .storage import Storage
from .tape import Backend

FIRST_DRAWS, MOST_DRAWS = 250, 1000  # per chain; past that, the chains thin instead
MOST_STORED = 6e7  # bytes per chain, which bounds the trace's memory
RETUNING = 42  # draws, at least, before chains that were lost try again
LOST_RHAT = 1.2  # above this, the draws so far are taken to be still on their way to the posterior
SPAWNING_WORK = 6e6  # sweeps times unknowns that take as long as new processes need to import PyMC
_GROUPS = ("posterior", "sample_stats", "log_likelihood")

type Run = Callable[[Leg], xr.DataTree | None]

logger = logging.getLogger("cardiobayes")


def sample(
    model: pm.Model | None = None,
    draws: int | None = None,
    *,
    chains: int = 4,
    tune: int | None = None,
    sweeps: int = 1,
    max_sweeps: int = 4000,
    random_seed: Any = None,
    held_out: np.ndarray | None = None,
    var_names: Sequence[str] | None = None,
    method: Literal["mcmc", "laplace"] = "mcmc",
    backend: Backend = "tape",
    **kwargs: Any,
) -> xr.DataTree:
    """Sample a model's posterior, with steps that are chosen from its graph, and judge its convergence.

    Parameters
    ----------
    model : pm.Model, optional
        From the zoo, edited, or your own. By default, the model in context.
    draws : int, optional
        Per chain. By default, sampling goes on until flow (R-hat at most 1.02 and ESS at least 400 in every
        pixel), the hyperparameters and the labels have converged. Either way, a run that has not says so.
    chains : int
        They start apart. The draws depend on the seed, but not on the number of cores.
    tune : int, optional
        Tuning draws per chain, after the Newton steps that find the posterior. Each step has its default.
    sweeps : int
        Sweeps per stored draw.
    max_sweeps : int
        Per chain: where sampling stops if it has not converged.
    held_out : (pixel,) boolean array, optional
        Pixels whose observations are left out of the likelihood.
    method : "mcmc" or "laplace"
        The latter is a preview: draws from a Gaussian approximation, checked by their importance weights.
    backend : "tape" or "pytensor"
        What evaluates the model. PyTensor runs the same steps, after compiling for up to a minute or two.
    random_seed, var_names, **kwargs
        As for `pm.sample`: ``cores``, ``progressbar``, ``initvals``, ``callback`` and so on.

    Returns
    -------
    DataTree
        ``posterior["mbf"]`` is (chain, draw, pixel). ``posterior.attrs["convergence"]`` says whether to trust
        it, and ``curves`` holds the measured and the fitted curves.
    """
    context: Any = pm.modelcontext(model)
    if reserved := {"step", "trace", "return_inferencedata", "nuts_sampler"} & set(kwargs):
        raise TypeError(f"sample sets {reserved.pop()!r} itself; call pm.sample with our steps instead")
    if min(sweeps, chains, max_sweeps, 1 if draws is None else draws) < 1:
        raise ValueError("draws, chains, sweeps and max_sweeps must each be at least 1")
    if method not in ("mcmc", "laplace"):
        raise ValueError(f'method is "mcmc" or "laplace", not {method!r}')
    origin, started = origin_of(context), time.perf_counter()
    flow = origin.kinetics.flow if origin else "mbf"
    if var_names is not None:
        var_names = [*var_names, *(name for name in (flow, "label") if name in context.named_vars)]

    def reported(trace: xr.DataTree) -> xr.Dataset:
        posterior = trace["posterior"].to_dataset()
        is_relative = origin and origin.study.relative_because
        return make_relative(posterior, origin.kinetics) if origin and is_relative else posterior

    # The matrices are small, so more threads only get in the chains' way.
    with threadpool_limits(1):
        with building_graphs():
            density = Density(context, held_out=held_out, backend=backend)
            step, storage = step_for(density), Storage(density, var_names)
            if method == "laplace":
                step, draws, tune = Preview(step, density), draws or PREVIEW_DRAWS, 0
                kwargs["cores"] = kwargs.get("cores") or 1
        tuning = Leg((step.default_tune_steps or 0) if tune is None else tune, sweeps, is_tuning=True)
        if not draws and isinstance(step, PerfusionStep):
            step.balance()
        least = min(getattr(step, "first_sweeps", FIRST_DRAWS) * sweeps, max_sweeps)
        first = Leg(draws or max(least // sweeps, 1), sweeps)
        with _started(density, step, storage, first, chains, random_seed, **kwargs) as run:
            most_draws = int(np.clip(MOST_STORED / max(storage.bytes_per_draw, 1), FIRST_DRAWS, MOST_DRAWS))
            budget = 0 if draws else max_sweeps - first.draws * sweeps
            trace, verdict = _converged(
                run, tuning, first, budget, most_draws, lambda trace: judge(reported(trace), flow)
            )
        trace["posterior"] = reported(trace)
        describe(trace, density, plan_of(step, density), origin, verdict, time.perf_counter() - started)
    if method == "laplace":
        mark_as_preview(trace)
    elif verdict.faults:
        logger.warning("%s", verdict)
    remember_model(trace, context)
    return trace


def sample_prior(
    model: pm.Model | None = None,
    draws: int = 250,
    *,
    sweeps: int = 4,
    random_seed: Any = None,
    **kwargs: Any,
) -> xr.Dataset:
    """Draws from the prior as it really is, tilted by its MRFs and other Potentials, which PyMC's
    `sample_prior_predictive` ignores. They are Markov chains, so check their ESS. Keywords are `sample`'s.
    """
    context: Any = pm.modelcontext(model)
    kwargs = {"chains": 4, "progressbar": False} | kwargs
    with threadpool_limits(1):
        with building_graphs():
            density = Density(
                context, context.free_RVs + context.potentials, backend=kwargs.pop("backend", "tape")
            )
            step, storage = step_for(density), Storage(density, kwargs.pop("var_names", None))
        tuning, leg = Leg(kwargs.pop("tune", draws // 2), sweeps, is_tuning=True), Leg(draws, sweeps)
        with _started(density, step, storage, leg, random_seed=random_seed, **kwargs) as run:
            run(tuning)
            trace = run(leg)
    assert trace
    return trace["posterior"].to_dataset()


def _converged(
    run: Run, tuning: Leg, leg: Leg, budget: int, most_draws: int, judged: Callable[[xr.DataTree], Verdict]
) -> tuple[xr.DataTree, Verdict]:
    """Tune and run one leg, then go on until the verdict is good or `budget` more sweeps are spent."""
    warmup, trace, sweeps = run(tuning), run(leg), leg.sweeps
    while True:
        assert trace
        verdict, held = judged(trace), trace["posterior"].sizes["draw"] * sweeps
        logger.debug("With %d sweeps held: %s", held, verdict)
        is_lost = verdict.max_rhat >= LOST_RHAT
        if not verdict.faults or budget < (held if is_lost else held / 4):
            break
        if is_lost:
            more = min(2 * held, budget)
            run(tuning := Leg(max(2 * tuning.draws, RETUNING), tuning.sweeps, is_tuning=True))
            sweeps = int(np.ceil(more / most_draws))
            trace = run(Leg(more // sweeps, sweeps, is_extra=True))
        else:
            more = min(int(held * np.clip(1.1 * verdict.shortfall - 1, 0.25, 1)), budget)
            thinning = int(np.ceil((held + more) / sweeps / most_draws))
            sweeps *= thinning
            later = run(Leg(max(more // sweeps, 1), sweeps, is_extra=True))
            assert later
            for group in set(_GROUPS) & set(trace):
                earlier = trace[group].to_dataset().isel(draw=slice(thinning - 1, None, thinning))
                joined = xr.concat([earlier, later[group].to_dataset()], "draw")
                trace[group] = joined.assign_coords(draw=np.arange(joined.sizes["draw"]))
        budget -= more
    for group in set(_GROUPS) & set(warmup or ()):
        assert warmup
        trace[f"warmup_{group}"] = warmup[group].to_dataset()
    trace["posterior"].attrs["tuning_steps"] = tuning.draws
    return trace, verdict


@contextmanager
def _started(
    density: Density,
    step: Any,
    storage: Storage,
    first: Leg,
    chains: int,
    random_seed: Any,
    *,
    cores: int | None = None,
    mp_ctx: Any = None,
    progressbar: Any = True,
    quiet: bool = False,
    initvals: Any = None,
    callback: Callable[..., None] | None = None,
    discard_tuned_samples: bool = True,
    idata_kwargs: dict[str, Any] | None = None,
    compile_kwargs: dict[str, Any] | None = None,
    **step_kwargs: Any,
) -> Generator[Run]:
    """Yields a function that runs a leg and returns its trace. The keywords mean what they do in `pm.sample`."""
    for moot in ("compute_convergence_checks", "progressbar_theme", "blas_cores"):
        step_kwargs.pop(moot, None)
    model, rngs = density.model, np.random.default_rng(random_seed).spawn(chains)
    starts = [density.unflatten(density.start)] * chains
    if initvals is not None:
        makers = make_initial_point_fns_per_chain(
            model=model, overrides=initvals, jitter_rvs=set(), chains=chains
        )
        starts = [make(rng.integers(2**30)) for make, rng in zip(makers, rngs, strict=True)]
    others = _other_steps(density, step, starts[0], compile_kwargs, step_kwargs)
    members = []
    for number, (rng, start) in enumerate(zip(rngs, starts, strict=True)):
        own = copy.copy(step)  # shares the programs; `setup_chain` makes the rest anew
        own = CompoundStep([own, *copy.deepcopy(others)]) if others else own
        members.append(Chain(number, own, rng, start, storage.record, reports_points=bool(callback)))

    context = mp_ctx if isinstance(mp_ctx, BaseContext) else get_context(mp_ctx)
    work = chains * first.draws * first.sweeps * len(density.start)
    shows = bool(progressbar) and not quiet
    if shows:
        logger.info("%s", summary_of(plan_of(step, density)))
    with (
        running(members, min(cores or _cores(chains, work, context), chains), context) as run_chains,
        Progress(disable=not shows, transient=True) as progress,
    ):
        task, done = progress.add_task("Sampling"), np.zeros(chains, int)

        def run(leg: Leg) -> xr.DataTree | None:
            progress.reset(
                task, total=chains * leg.draws, description="Tuning" if leg.is_tuning else "Sampling"
            )

            def note(trace: Any, draw: Draw) -> None:
                progress.advance(task)
                if callback and draw.point:
                    index, is_last = int(done[draw.chain]), len(trace) == leg.draws and not leg.is_tuning
                    callback(
                        trace=trace,
                        draw=parallel.Draw(draw.chain, is_last, index, leg.is_tuning, draw.stats, draw.point),
                    )
                done[draw.chain] += 1

            if leg.is_tuning and not (leg.draws and (callback or not discard_tuned_samples)):
                for draw in run_chains(leg):
                    note(None, draw)
                return None
            shape = chains, leg.draws
            trace = storage.gather(run_chains(leg), shape, members[0].step, note, **idata_kwargs or {})
            return None if leg.is_tuning and discard_tuned_samples else trace

        yield run


def _other_steps(
    density: Density, step: BlockedStep, start: Point, compile_kwargs: Any, step_kwargs: dict[str, Any]
) -> list[Any]:
    """PyMC's own choice, for the variables that our step has not taken."""
    model = density.model
    if left := [value.name for value in model.value_vars if value not in step.vars]:
        if density.is_partial:
            raise ValueError(
                f"Part of the density cannot be left out here: PyMC's own step would sample {', '.join(left)} "
                "from all of it"
            )
        chosen = assign_step_methods(model, step)[1]
        steps = instantiate_steppers(
            model, [], chosen, step_kwargs=step_kwargs, initial_point=start, compile_kwargs=compile_kwargs
        )
        return steps if isinstance(steps, list) else [steps]
    if step_kwargs:
        raise TypeError(f"sample has no use for {', '.join(step_kwargs)} with this model")
    return []


def _cores(chains: int, work: float, context: BaseContext) -> int:
    """All that pay, where PyMC would use half."""
    cores = min(chains, cpu_count())
    is_worth_it = context.get_start_method() == "fork" or work * (1 - 1 / cores) > SPAWNING_WORK
    return cores if is_worth_it and not current_process().daemon else 1  # a Dask worker cannot start children
