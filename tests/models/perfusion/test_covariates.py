from dataclasses import replace

import numpy as np
import pytest

from cardiobayes.inference import sample
from cardiobayes.models import (
    fermi_hbm_nonspatial,
    fermi_lesion,
    join_models,
    simulate_perfusion,
    wall_coordinates,
)


def test_a_transmural_gradient_is_recovered():
    study = simulate_perfusion(
        2, pixels=150, frames=30, lesions=(), variation=0, contrast_to_noise=20
    ).study()
    depth = wall_coordinates(study)["depth"].to_numpy()
    baseline = study.signal[:, : study.baseline_frames].mean()
    graded = replace(
        study, signal=baseline + (study.signal - baseline) * np.exp(0.3 * (depth - 0.5))[:, None]
    )
    model = fermi_hbm_nonspatial(graded, covariates="depth")
    draws = sample(model, 60, chains=2, cores=1, random_seed=1, progressbar=False).posterior["mbf_effect"]
    assert abs(draws.mean() - 0.3) < 4 * draws.std() < 0.15


def test_a_joint_model_counts_a_shared_prior_once(study):
    models = {"a": fermi_lesion(study), "b": fermi_lesion(replace(study, signal=study.signal * 1.1))}
    joint = join_models(models, ["level_error", "mbf_field_sd"])
    assert "b::pixel" in joint.named_vars_to_dims["b::mbf"] and "a::level_error" not in joint.named_vars

    from cardiobayes.inference.graph.density import Density

    density = Density(joint)
    point, apart = density.unflatten(density.start + 0.01), 0
    for prefix, model in models.items():
        own = Density(model)
        state = own.flatten({name.removeprefix(f"{prefix}::"): value for name, value in point.items()})
        logp, *twice = own.program(
            [own.logp, own.logps[model["level_error"]], own.logps[model["mbf_field_sd"]]]
        )(state)
        apart += logp - sum(twice) / 2
    assert density.program([density.logp])(density.flatten(point))[0] == pytest.approx(apart)
    with pytest.raises(ValueError, match="depends on 'mbf_field_sd'"):
        join_models(models, ["mbf_field"])
