"""Priors that a statistician would try on the paper's models: convergence, time, and agreement with NUTS.

python benchmarks/edited_priors.py [--pixels 200 ...] [--nuts] [--seed N] [PRIOR ...]
"""

import argparse
import logging
import time
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from cardiobayes.inference import sample
from cardiobayes.models import fermi_hbm, fermi_hbm_unlabeled, neighbours, perfusion_model, simulate_perfusion


def adjacency(study):
    left, right = neighbours(study.pixels)[0]
    matrix = np.zeros((len(study.pixels),) * 2, int)
    matrix[left, right] = matrix[right, left] = 1
    return matrix


def places(study):
    centred = study.pixels - study.pixels.mean(axis=0)
    return centred / np.abs(centred).max()


def flow_prior(prior):
    """`prior(study, mu, sigma)` replaces that of each pixel's flow."""

    def build(study, base):
        return fermi_hbm_unlabeled(study, priors=base | {"mbf": lambda mu, sigma: prior(study, mu, sigma)})

    return build


def field_prior(field):
    """Log flow is a field plus independent scatter, as in Besag, York and Mollié's model."""
    return flow_prior(lambda study, mu, sigma: pm.LogNormal.dist(mu + field(study), sigma))


def from_parts(study, base, declare):
    """`declare` returns some of the Fermi parameters, and the others are hierarchical."""
    with perfusion_model(study, priors={k: v for k, v in base.items() if k == "delay"}) as parts:
        parameters = declare()
        for name in [name for name in ("omega", "lam") if name not in parameters]:
            mu = pm.Normal(f"{name}_mu", 1.3, 0.12 if base else 0.7)
            variance = pm.InverseGamma(f"{name}_variance", *((12, 0.6) if base else (1, 0.01)))
            parameters[name] = pm.LogNormal(name, mu, pt.sqrt(variance), dims="pixel")
        parts.observe(parts.enhancement(parameters, parts.slice_delay()))
    return parts.model


def known_mean(study, base):
    with fermi_hbm_unlabeled(study, priors=base) as model:
        pm.Potential("known_mean", -(((model["mbf"].mean() / 2.8 - 1) / 0.002) ** 2) / 2)
    return model


def car(study):
    tau = pm.Gamma("field_precision", 2, 0.05)
    return pm.CAR("field", np.zeros(len(study.pixels)), adjacency(study), 0.95, tau, dims="pixel")


def icar(study):
    return pm.HalfNormal("field_sd", 0.3) * pm.ICAR("field", adjacency(study), dims="pixel")


def zero_sum(study):
    return pm.ZeroSumNormal("field", 0.2, dims="pixel")


def hsgp(study):
    kernel = pm.HalfNormal("field_sd", 0.3) ** 2 * pm.gp.cov.Matern52(2, pm.LogNormal("length", -1, 0.3))
    return pm.gp.HSGP(m=[8, 8], c=1.5, cov_func=kernel).prior("field", places(study), dims="pixel")


def sectors(study):
    sector = ((np.arctan2(*places(study).T) + np.pi) / (2 * np.pi) * 6).astype(int) % 6
    return (pm.HalfNormal("sector_sd", 0.3) * pm.ZeroSumNormal("sector", shape=6))[sector]


def regression(study):
    x, y = places(study).T
    return pt.dot(np.column_stack([x, y, x * y, x**2 - y**2]), pm.Laplace("slope", 0, 0.2, shape=4))


def log_student(study, mu, sigma):
    def exponentiated(mu, sigma, size):
        return pm.math.exp(pm.StudentT.dist(4, mu=mu, sigma=sigma, size=size))

    return pm.CustomDist.dist(mu, sigma, dist=exponentiated)


def horseshoe(study, mu, sigma):
    return pm.LogNormal.dist(mu, sigma * pm.HalfCauchy("local_scale", 1, dims="pixel"))


def mixture(study, mu, sigma):
    share, drop = pm.Beta("low_share", 2, 6), pm.LogNormal("drop", -0.6, 0.3)
    components = [pm.LogNormal.dist(mu, sigma), pm.LogNormal.dist(mu - drop, sigma)]
    return pm.Mixture.dist(pt.stack([1 - share, share]), components)


def truncated(study, mu, sigma):
    return pm.TruncatedNormal.dist(pt.exp(mu), 3 * sigma, lower=0.5, upper=3.6)


def weibull(study, mu, sigma):
    return pm.Weibull.dist(1 / sigma, pt.exp(mu))


def correlated(study, base):
    def declare():
        pm.modelcontext(None).add_coord("parameter", ["mbf", "omega", "lam"])
        spread = pm.Gamma.dist(*((12, 50) if base else (2, 10)), shape=3)
        root = pm.LKJCholeskyCov("covariance", n=3, eta=2, sd_dist=spread, store_in_trace=False)[0]
        mu = pm.Normal("mu", [0.7, 1.3, 1.3], [1, 0.12, 0.12] if base else 0.7, dims="parameter")
        logs = pm.MvNormal("logs", mu, chol=root, dims=("pixel", "parameter"))
        mbf, omega, lam = (pt.exp(logs[:, i]) for i in range(3))
        return {"mbf": pm.Deterministic("mbf", mbf, dims="pixel"), "omega": omega, "lam": lam}

    return from_parts(study, base, declare)


def flow_is(field):
    """Log flow is the field itself, with no scatter of its own."""

    def build(study, base):
        def declare():
            flow = pt.exp(pm.Normal("mbf_mu", 0.7, 1) + field(study))
            return {"mbf": pm.Deterministic("mbf", flow, dims="pixel")}

        return from_parts(study, base, declare)

    return build


def non_centred(study):
    return pm.HalfNormal("mbf_sd", 0.5) * pm.Normal("score", dims="pixel")


def half_cauchy_spreads(study, base):
    kept = {name: prior for name, prior in base.items() if not name.endswith("_variance")}
    return fermi_hbm_unlabeled(
        study, priors=kept | {f"{p}_sd": pm.HalfCauchy.dist(0.2) for p in ("mbf", "lam")}
    )


PRIORS = {
    "unedited": lambda study, base: fermi_hbm_unlabeled(study, priors=base),
    "known-mean": known_mean,
    "car": field_prior(car),
    "icar": field_prior(icar),
    "icar-alone": flow_is(icar),
    "log-student": flow_prior(log_student),
    "zero-sum": field_prior(zero_sum),
    # These ten were chosen before any of them was run.
    "hsgp": field_prior(hsgp),
    "horseshoe": flow_prior(horseshoe),
    "mixture": flow_prior(mixture),
    "lkj": correlated,
    "truncated": flow_prior(truncated),
    "sectors": field_prior(sectors),
    "regression": field_prior(regression),
    "weibull": flow_prior(weibull),
    "non-centred": flow_is(non_centred),
    "half-cauchy": half_cauchy_spreads,
}
LABELLED = {  # NUTS cannot sample these
    "labelled": lambda study, base: fermi_hbm(study),
    "labelled log-student": lambda study, base: fermi_hbm(study, priors={"mbf": partial(log_student, study)}),
}
# On a small wall, informative priors keep the funnels mild enough for NUTS to be a trustworthy reference.
MILD = {f"{name}_variance": pm.InverseGamma.dist(12, 0.6) for name in ("mbf", "omega", "lam")}
MILD |= {"omega_mu": pm.Normal.dist(1.1, 0.12), "delay": pm.Normal.dist(1.8, 0.15)}


def speed(name, pixels, seed, **options):
    model = (PRIORS | LABELLED)[name](simulate_perfusion(seed, pixels=pixels).study(), {})
    start = time.process_time()
    attrs = sample(model, random_seed=seed, cores=1, progressbar=False, **options).posterior.attrs
    seconds = time.process_time() - start
    return {
        "CPU s": seconds,
        "R-hat": attrs["mbf_max_rhat"],
        "ESS": attrs["mbf_min_ess"],
        "all converged": attrs["converged"],
    }


def against_nuts(name, seed):
    """The largest gap in any free variable's mean or spread, in Monte Carlo standard errors."""
    import nutpie
    from arviz_stats.base import array_stats

    study = simulate_perfusion(3, pixels=150, frames=30, contrast_to_noise=14).study()
    noisy = abs(study.signal[:12] + np.random.default_rng(0).normal(0, 25, (12, 30)))
    model = PRIORS[name](
        replace(study, signal=noisy, pixels=np.argwhere(np.ones((3, 4))), shape=(3, 4)), MILD
    )
    ours = sample(model, 1000, random_seed=seed, cores=1, progressbar=False).posterior
    theirs = nutpie.sample(
        nutpie.compile_pymc_model(model), chains=2, cores=1, seed=seed, target_accept=0.95, progress_bar=False
    )
    gaps = []
    for rv in model.free_RVs:
        pair = [ours[rv.name].values.astype(float), theirs.posterior[rv.name].values]
        centre = np.median(pair[1], axis=(0, 1))
        width = np.median(abs(pair[1] - centre), axis=(0, 1))
        # Shares of draws below the median and within the quartiles, which exist for heavy tails too.
        for events in ([d < centre for d in pair], [abs(d - centre) < width for d in pair]):
            errors = [array_stats.mcse(e.astype(float), chain_axis=0, draw_axis=1) for e in events]
            gaps.append(
                np.ravel((events[0].mean(axis=(0, 1)) - events[1].mean(axis=(0, 1))) / np.hypot(*errors))
            )
    gaps = np.concatenate(gaps)
    return {
        "largest z": np.abs(gaps).max(),
        "RMS z": np.sqrt(np.mean(gaps**2)),
        "comparisons": len(gaps),
        "ours converged": ours.attrs["converged"],
        "NUTS divergences": int(theirs.sample_stats["diverging"].sum()),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("priors", nargs="*")
    parser.add_argument("--pixels", type=int, nargs="+", default=[200])
    parser.add_argument("--nuts", action="store_true")
    parser.add_argument("--seed", type=int, default=int(time.time()) % 100_000)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    sample(PRIORS["unedited"](simulate_perfusion(0, pixels=60).study(), {}), 10, cores=1, progressbar=False)
    for pixels in [12] if options.nuts else options.pixels:
        rows = {}
        for name in options.priors or (PRIORS if options.nuts else PRIORS | LABELLED):
            rows[name] = (
                against_nuts(name, options.seed) if options.nuts else speed(name, pixels, options.seed)
            )
            if plain := not options.nuts and rows.get("labelled" if name in LABELLED else "unedited"):
                rows[name]["ratio"] = rows[name]["CPU s"] / plain["CPU s"]
        table = pd.DataFrame.from_dict(rows, orient="index").to_markdown(floatfmt=".4g")
        print(f"\n## {pixels} pixels (seed {options.seed})\n\n{table}", flush=True)
