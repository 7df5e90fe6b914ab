import argparse
import shutil

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import linalg, stats

from cardiobayes.diagnostics import effect_table
from cardiobayes.imaging import InputError
from cardiobayes.inference import sample
from cardiobayes.models import measure, population_model, simulate_cohort
from cardiobayes.models.population.measurement import Measurement
from cardiobayes.workflows import population

QUIET = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
ERROR = 0.05**2 + 0.03**2 * np.eye(3)


def cohort(subjects):
    table, rng = simulate_cohort(1, subjects, states=("rest", "stress")).covariates, np.random.default_rng(1)
    values = [rng.multivariate_normal(np.full(3, np.log(flow)), ERROR) for flow in table["true_flow"]]
    return [Measurement(("a", "b", "c"), value, ERROR, "mL/min/g", True, 0.09) for value in values], table


def test_the_density_is_that_of_the_mixed_model_written_out():
    scans, table = (part[:-1] for part in cohort(3))  # the last subject lacks a scan
    model = population_model(scans, table, "flow ~ treatment + (state|subject)")
    sds = {"subject": 0.2, "scan": 0.1, "residual": 0.05, "subject_segment": 0.07, "subject_state": 0.3}
    point = {f"{name}_sd_log__": np.log(sd) for name, sd in sds.items()}
    point |= {"intercept": 0.5, "effect": [0.2], "level_error": 0.1}
    scan, segment = np.divmod(np.arange(15), 3)
    subject, stress = np.divmod(scan, 2)
    levels = subject, scan, np.arange(15), 3 * subject + segment, np.where(stress, subject, np.nan)
    covariance = linalg.block_diag(*[ERROR] * 5)
    covariance += sum(
        sd**2 * (level[:, None] == level) for sd, level in zip(sds.values(), levels, strict=True)
    )
    values = np.concatenate([each.value for each in scans])
    exact = stats.multivariate_normal.logpdf(values, 0.6 + 0.2 * (subject == 1), covariance)
    assert model.compile_logp([model["flow"]], mode="FAST_COMPILE")(point) == pytest.approx(exact)


def test_the_shared_error_counts_once_and_cancels_from_the_reserve():
    scans, table = cohort(40)
    flow = sample(population_model(scans, table, "flow ~ treatment * state"), 150, **QUIET)
    reserve = sample(population_model(scans, table, "reserve ~ treatment"), 150, **QUIET)
    assert 0.08 < flow.posterior["intercept"].std() < 0.12
    assert reserve.posterior["intercept"].std() < 0.035
    logs = np.diff(np.reshape([scan.value.mean() for scan in scans], (-1, 2)))[:, 0]
    classical = stats.ttest_ind(logs[1::2], logs[::2]).confidence_interval(0.9)
    for trace in (flow, reserve):
        row = effect_table(trace).query("kind == 'ratio'").iloc[-1]
        assert np.log([row["lower"], row["upper"]]) == pytest.approx(classical, abs=0.02)


def test_a_prior_with_a_learnt_scale_is_taken_out_again():
    value, rng = np.array([0.06, -0.1, 0.02]), np.random.default_rng(0)
    scales = rng.lognormal(np.log(0.08), 0.5, 500)
    evidence = [stats.multivariate_normal.pdf(value, cov=ERROR + s**2 * np.eye(3)) for s in scales]
    scales = rng.choice(scales, 40_000, p=evidence / np.sum(evidence))
    covariances = np.linalg.inv(linalg.inv(ERROR) + np.eye(3) / scales[:, None, None] ** 2)
    draws = covariances @ linalg.solve(ERROR, value)
    draws += np.matvec(np.linalg.cholesky(covariances), rng.normal(size=draws.shape))
    found = Measurement.of(draws, "abc", "").without_prior(draws, draws / scales[:, None] ** 2)
    assert abs(draws.mean(axis=0) - value).max() > 0.01
    assert found.value == pytest.approx(value, abs=0.003) and found.covariance == pytest.approx(
        ERROR, rel=0.1
    )


def test_a_crossed_effect_and_an_edited_prior_are_sampled():
    scans, table = cohort(8)
    priors = {"effect": pm.Normal.dist(3, 0.001)}
    model = population_model(
        scans, table.assign(site=list("xxyyzzww") * 2), "flow ~ state + (1|site)", priors=priors
    )
    posterior = sample(model, 50, **QUIET).posterior
    assert posterior["site_effect"].shape == (2, 50, 4) and abs(posterior["effect"].mean() - 3) < 0.01


@pytest.mark.parametrize(
    ("formula", "edit", "message"),
    [
        ("flow ~ dose", {}, "no column 'dose'"),
        ("flow ~ age", {"age": [1, np.nan, 2, 3]}, "empty cells"),
        ("flow ~ treatment + subject", {}, "cannot tell apart"),
        ("treatment", {}, "two sides"),
        ("reserve ~ 1", {"state": "rest"}, "one whose state is stress"),
    ],
)
def test_a_wrong_table_is_refused(formula, edit, message):
    scans, table = cohort(2)
    with pytest.raises(InputError, match=message):
        population_model(scans, table.assign(**edit), formula)


def test_a_trace_and_its_folder_give_one_result_and_the_command_reads_them(tmp_path, phantom, study):
    from cardiobayes.diagnostics import segment_draws
    from cardiobayes.models import fermi_lesion

    trace = sample(fermi_lesion(study), 60, **QUIET)
    trace["segments"] = segment_draws(trace, study)
    own = measure(trace)
    flows = np.log(trace["segments"]["mbf"].values[:, :, :-1, 0])
    assert own.covariance.mean() + own.shared_sd**2 == pytest.approx(flows.mean(axis=2).var(), rel=0.4)
    truth = trace.copy(deep=True)
    truth["posterior"]["mbf"].values[:] = phantom.truth(study)[0]
    gap = own.value - np.log(segment_draws(truth, study)["mbf"].values[0, 0, :-1, 0])
    assert gap @ linalg.solve(own.covariance + own.shared_sd**2, gap) < stats.chi2.ppf(0.999, 6)
    assert own.value.std() > flows.mean(axis=(0, 1)).std()  # the field's shrinkage is undone

    (tmp_path / "a").mkdir()
    trace.to_netcdf(tmp_path / "a" / "posterior.nc")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert measure(tmp_path / "a").value == pytest.approx(own.value)
    pd.DataFrame({"id": ["01", "02"], "status": "done", "folder": ["a", "b"]}).to_csv(tmp_path / "cohort.csv")
    (table := tmp_path / "table.csv").write_text("ID;subject;dose\n01;Ann Smith;0,5\n02;Bob Jones;2,5\n")
    options = {
        "cohort": tmp_path,
        "covariates": table,
        "formula": "flow ~ dose",
        "out": (out := tmp_path / "out"),
    }
    population.run(argparse.Namespace(command="population", seed=0, cores=1, quiet=True, **options))
    row = pd.read_csv(out / "effects.csv", index_col="term").loc["dose"]
    assert row["lower"] < 1 < row["upper"]
    assert not any(
        b"Smith" in path.read_bytes() or b"table.csv" in path.read_bytes() for path in out.iterdir()
    )
    population.redraw(out)


def test_strain_is_read_from_a_saved_result(cases):
    strain = measure(cases / "saved-format-1" / "track", "peak_circumferential_strain")
    assert strain.value[0] < 0 < strain.covariance[0, 0] and not strain.is_log
