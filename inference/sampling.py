"""`sample`: `pm.sample` with the perfusion step, continued until the chains converge."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing import current_process, get_context
from multiprocessing.context import BaseContext
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from ..models.perfusion.parts import origin_of
from .draws import remember_model
from .perfusion.relative import make_relative
from .perfusion.results import describe
from .steps.perfusion import EASY_STEP, REFIT_EVERY, PerfusionStep
from .stopping import Verdict, judge
from .storage import Backend, backend_for

FIRST_DRAWS, MOST_DRAWS = 250, 1000  # per chain; past that, the chains thin instead
LEAST_WHOLE_SWEEPS = 80  # per chain, for the hyperparameters' sake
MOST_STORED = 3e6  # draws per chain times pixels, which bounds the trace's memory
SPAWNING_WORK = 6e5  # takes about as long as new processes need to import PyMC and load the model
_GROUPS = ("posterior", "sample_stats", "log_likelihood")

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
    callback: Callable[..., None] | None = None,
    **kwargs: Any,
) -> xr.DataTree:
    """Sample a perfusion model's posterior.

    Parameters
    ----------
    model : pm.Model, optional
        From the zoo, edited, or your own with ``dims="pixel"``. By default, the model in context.
    draws : int, optional
        Per chain. By default, sampling goes on until flow (R-hat at most 1.02 and ESS at least 400 in every
        pixel), the lesion burden and the chains' label probabilities have converged.
    chains : int
        They start apart. The draws depend on the seed, but not on the number of cores.
    tune : int, optional
        Tuning draws per chain, after the Newton steps that find the posterior; 42 by default.
    sweeps : int
        Sweeps per stored draw.
    max_sweeps : int
        Per chain: where sampling stops if it has not converged.
    held_out : (pixel,) boolean array, optional
        Pixels whose observations are left out of the likelihood.
    random_seed, var_names, callback, **kwargs
        As for `pm.sample`: ``cores``, ``progressbar``, ``initvals`` and so on.

    Returns
    -------
    DataTree
        ``posterior["mbf"]`` is (chain, draw, pixel). ``posterior.attrs["convergence"]`` says whether to trust
        it, and ``curves`` holds the measured and the fitted curves.
    """
    model = pm.modelcontext(model)  # pyright: ignore[reportAssignmentType]
    assert model is not None
    if reserved := {"step", "trace", "return_inferencedata", "nuts_sampler"} & set(kwargs):
        raise TypeError(
            f"sample sets {reserved.pop()!r} itself; call pm.sample(step=PerfusionStep(model)) instead"
        )
    origin, started, seeds = origin_of(model), time.perf_counter(), np.random.default_rng(random_seed)
    flow = origin.kinetics.flow if origin else "mbf"
    if var_names is not None:
        var_names = [*var_names, *(name for name in (flow, "label") if name in model.named_vars)]
    kwargs = {"compute_convergence_checks": False, "quiet": not kwargs.get("progressbar", True)} | kwargs

    # The matrices are small, so more threads only get in the chains' way.
    with threadpool_limits(1):
        step = PerfusionStep(model, sweeps=sweeps, held_out=held_out)
        backend = backend_for(step.target.density, var_names)
        first_sweeps = min(max(FIRST_DRAWS * sweeps, LEAST_WHOLE_SWEEPS * step.period), max_sweeps)
        first = draws or max(first_sweeps // sweeps, 1)
        work = chains * first * sweeps / step.period * step.target.pixel_count
        kwargs["cores"] = kwargs.get("cores") or _cores(chains, work, kwargs.get("mp_ctx"))
        run = partial(_run, step, backend, callback, seeds, chains=chains, **kwargs)
        trace = run(first, step.default_tune_steps if tune is None else tune)
        budget, verdict = 0 if draws else max_sweeps - first * sweeps, None
        while flow in trace["posterior"]:
            posterior = trace["posterior"].to_dataset()
            if origin and origin.study.relative_because:
                posterior = make_relative(posterior, origin.kinetics)
            verdict, held = judge(posterior, flow), posterior.sizes["draw"] * step.sweeps
            logger.debug("With %d sweeps held: %s", held, verdict)
            if not verdict.faults or budget < held / 4:
                trace["posterior"] = posterior
                break
            trace, spent = _extend(trace, run, step, verdict, budget)
            budget -= spent
        describe(trace, step.target, origin, verdict, time.perf_counter() - started)
    if verdict and verdict.faults and not draws:
        logger.warning("%s", verdict)
    remember_model(trace, model)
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
    `sample_prior_predictive` ignores. They are Markov chains, so check their ESS. Keywords go to `pm.sample`.
    """
    context: Any = pm.modelcontext(model)
    kwargs = {"chains": 4, "compute_convergence_checks": False, "progressbar": False, "quiet": True} | kwargs
    with threadpool_limits(1):
        step = PerfusionStep(context, sweeps=sweeps, factors=context.free_RVs + context.potentials)
        backend, tune = backend_for(step.target.density, None), kwargs.pop("tune", draws // 2)
        return _run(step, backend, None, np.random.default_rng(random_seed), draws, tune, **kwargs)[
            "posterior"
        ].to_dataset()


def _cores(chains: int, work: float, context: Any) -> int:
    """All that pay, where PyMC would use half. `work` is whole sweeps times pixels."""
    cores = min(chains, cpu_count())
    context = context if isinstance(context, BaseContext) else get_context(context)
    is_worth_it = context.get_start_method() == "fork" or work * (1 - 1 / cores) > SPAWNING_WORK
    return cores if is_worth_it and not current_process().daemon else 1  # a Dask worker cannot start children


def _extend(
    trace: xr.DataTree, run: Callable[..., xr.DataTree], step: PerfusionStep, verdict: Verdict, budget: int
) -> tuple[xr.DataTree, int]:
    """A longer trace, and the sweeps per chain that it cost."""
    held = trace["posterior"].sizes["draw"] * step.sweeps
    most_draws = int(np.clip(MOST_STORED / step.target.pixel_count, FIRST_DRAWS, MOST_DRAWS))
    if not (is_easy := trace["sample_stats"].to_dataset()["step_size"].min() > EASY_STEP):
        step.period = 1  # the shared variables are what is slow, whatever the approximation said
    if verdict.max_rhat >= 1.2:  # the draws so far are still on their way to the posterior
        if budget < held:
            return trace, budget
        step.rescue_trapped_chains()
        wanted = min(2 * held, budget)
        step.sweeps = int(np.ceil(wanted / max(most_draws / 2, FIRST_DRAWS)))
        return run(wanted // step.sweeps, step.default_tune_steps, initvals=None), wanted

    more = min(int(held * np.clip(1.15 * verdict.shortfall - 1, 0.3, 1.5)), budget)
    thinning = int(np.ceil((held + more) / step.sweeps / most_draws))
    step.sweeps *= thinning
    later = run(max(more // step.sweeps, 1), REFIT_EVERY if is_easy else 2 * REFIT_EVERY + 2, initvals=None)
    for group in set(_GROUPS) & set(trace):
        earlier = trace[group].to_dataset().isel(draw=slice(thinning - 1, None, thinning))
        joined = xr.concat([earlier, later[group].to_dataset()], "draw")
        trace[group] = joined.assign_coords(draw=np.arange(joined.sizes["draw"]))
    return trace, more


def _run(
    step: PerfusionStep,
    backend: Backend,
    callback: Callable[..., None] | None,
    seeds: np.random.Generator,
    draws: int,
    tune: int,
    **kwargs: Any,
) -> xr.DataTree:
    """One call of `pm.sample`, which leaves the step ready to go on from where its chains ended."""
    last = {}

    def note(trace: Any, draw: Any) -> None:
        if draw.draw_idx == tune + draws - 1:
            last[draw.chain] = step.target.density.flatten(draw.point)
        if callback:
            callback(trace=trace, draw=draw)

    if kwargs.get("initvals") is None:  # PyMC would compile the model's initial point again
        kwargs["initvals"] = step.target.density.unflatten(step.target.density.start)
    seed = int(seeds.integers(2**62))
    try:
        trace = pm.sample(
            draws,
            tune=tune,
            model=step.model,
            step=step,
            trace=backend,
            random_seed=seed,
            callback=note,
            **kwargs,
        )
    except ValueError as error:
        if "Not enough samples" in str(error):  # PyMC's word for Ctrl-C during tuning
            raise KeyboardInterrupt from error
        raise
    if len(last) < kwargs["chains"]:  # PyMC swallows Ctrl-C, and returns what it has
        raise KeyboardInterrupt
    step.resume_from = [last[chain] for chain in sorted(last)]
    return trace  # pyright: ignore[reportReturnType]
