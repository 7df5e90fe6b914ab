import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from cardiobayes.diagnostics import compare
from cardiobayes.diagnostics.tagging import tracking_checks, tracking_score
from cardiobayes.imaging import InputError, TaggedStudy, load_tagged
from cardiobayes.imaging.tagging import combine_lines
from cardiobayes.inference.tagging import point_draws, regional_strain, strain_map, strain_table, track
from cardiobayes.models.tagging import MotionPrior, QuiltPrior, simulate_tagged

SHARED = Path(__file__).parents[4] / "shared" / "cases" / "tagging"
SMALL = {"size": 64, "frames": 10, "spacing": 5.0, "radius": 12.0, "thickness": 8.0, "random_seed": 3}
FADE = 0.9 * 0.2 ** (np.arange(10) / 10)


def quick(study, **options):
    settings = {
        "chains": 2,
        "draws": 32,
        "random_seed": 0,
        "progressbar": False,
    }
    return track(study, **settings | options)


def errors(cine, study=None, **options):
    points = cine.wall_points()
    tracks = quick(study or cine.study, points=points, **options)
    return tracks, np.linalg.norm(tracks["points"]["position"].values - cine.positions(points), axis=2)


def dice(cine, tracks):
    true, found = cine.study.myocardium, tracks["constant_data"]["wall"].values
    return 2 * (true & found).sum() / (true.sum() + found.sum())


def painted(cine, frame):
    """The wall's mask in a later frame."""
    mask = np.zeros_like(cine.study.myocardium)
    mask[tuple(np.rint(cine.positions(np.argwhere(cine.study.myocardium))[frame]).astype(int).T)] = True
    return mask


def rms(error):
    return np.sqrt(np.mean(error[1:] ** 2))


@pytest.fixture(scope="module")
def cine():
    return simulate_tagged(**SMALL)


@pytest.fixture(scope="module")
def tracks(cine):
    return errors(cine)[0]


def test_points_are_followed_and_their_regions_cover_the_truth(cine, tracks):
    miss = (tracks["points"]["position"].values - cine.positions(cine.wall_points()))[1:]
    assert rms(np.linalg.norm(miss, axis=2)) < 0.15
    assert np.mean(((miss / tracks["points"]["sd"].values[1:]) ** 2).sum(axis=2) < 4.605) > 0.8
    assert all(check.passed for check in tracking_checks(tracks))


def test_strain_and_rotation_match_the_true_motion(cine, tracks):
    pixels = np.argwhere(cine.study.myocardium).astype(float)
    arms = pixels @ [1, 1j] - cine.heart.centre
    moved, peak = cine.positions(pixels) @ [1, 1j], tracks["posterior"].mean(("chain", "draw"))
    for name, turn, tolerance in (("circumferential_strain", 1j, 0.01), ("radial_strain", 1, 0.04)):
        step = 1e-3 * turn * arms / np.abs(arms)
        stretch = (
            np.abs(cine.positions(pixels + np.column_stack([step.real, step.imag])) @ [1, 1j] - moved) / 1e-3
        )
        np.testing.assert_allclose(peak[name], (stretch**2 - 1).mean(axis=1) / 2, atol=tolerance)
    turned = np.angle((moved - moved.mean(axis=1, keepdims=True)) / arms, deg=True).mean(axis=1)
    np.testing.assert_allclose(peak["rotation"], turned, atol=0.3)


def test_the_weak_wall_shortens_least():
    table = strain_table(quick(simulate_tagged(**SMALL, weak_angle=150, weakness=0.8).study))
    rows = table.query("quantity == 'circumferential_strain' and layer == 'whole' and frame == 4")
    assert rows.set_index("segment")["mean"].idxmax() == "sector 3"
    assert ((rows["lower"] < rows["mean"]) & (rows["mean"] < rows["upper"])).all()


def test_long_axis_strain_runs_along_the_wall():
    cine = simulate_tagged(**SMALL | {"view": "long-axis", "radius": 9.0, "thickness": 7.0, "size": 72})
    tracks, error = errors(cine, view="long-axis")
    line = cine.positions(cine.wall_points((0.5,), 200))
    chords = np.linalg.norm(np.diff(line, axis=1), axis=2)[
        :, np.linalg.norm(np.diff(line[0], axis=0), axis=1) < 2
    ]
    truth = np.average((chords / chords[0]) ** 2 - 1, axis=1, weights=chords[0]).min() / 2
    assert rms(error) < 0.15
    assert tracks["posterior"]["peak_longitudinal_strain"].mean() == pytest.approx(truth, abs=0.015)
    assert strain_table(tracks)["segment"].nunique() == 7


def test_without_a_mask_the_ventricle_is_found(cine):
    tracks, error = errors(cine, replace(cine.study, myocardium=None))
    found = tracks["constant_data"]
    assert rms(error) < 0.15
    assert abs(complex(*found["centre"].values) - cine.heart.centre) < 1
    assert dice(cine, tracks) > 0.85
    assert all(check.passed for check in tracking_checks(tracks))


def test_the_wall_and_its_view_are_found_among_other_organs():
    overlaps = []
    for seed, view in enumerate(["short-axis", "long-axis", "long-axis", "short-axis"]):
        cine = simulate_tagged(
            view=view, size=104, frames=16, radius=14, thickness=7.5, scanner=True, random_seed=seed
        )
        tracks = quick(replace(cine.study, myocardium=None))
        assert tracks.attrs["view"] == view
        overlaps.append(dice(cine, tracks))
        if view == "long-axis":
            base, apex = (tracks["constant_data"][name].values @ [1, 1j] for name in ("base", "apex"))
            assert abs(np.angle((apex - base) / (1j * cine.heart.turn), deg=True)) < 20
    assert np.mean(overlaps) > 0.82


def test_tagged_tissue_without_a_heart_gets_no_strain():
    x, y = np.indices((64, 64))
    frames = np.array([(2 + np.cos(x + y + 0.1 * t)) * (2 + np.cos(x - y)) for t in range(6)])
    tracks = quick(TaggedStudy(frames + np.random.default_rng(0).normal(0, 0.1, frames.shape)))
    assert "radial_strain" not in tracks["posterior"]
    assert "No left ventricle" in tracking_checks(tracks)[-1].sentence


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (ndimage.binary_fill_holes, "solid"),
        (lambda mask: np.roll(mask, 8, axis=0), "off the wall, which is about -[789] pixels away in x"),
        (lambda mask: np.roll(mask, (3, -4), axis=(0, 1)), "off the wall"),
        (
            lambda mask: ndimage.binary_fill_holes(mask) & (ndimage.distance_transform_edt(~mask) < 8),
            "as blood",
        ),
    ],
)
def test_a_mask_that_is_not_the_wall_is_refused(cine, spoil, message):
    with pytest.raises(InputError, match=message):
        quick(replace(cine.study, myocardium=spoil(cine.study.myocardium)))


@pytest.mark.parametrize(("kept", "reason"), [(slice(3), "ends before"), (slice(4, None), "does not start")])
def test_a_cine_without_the_peak_gets_none(cine, kept, reason):
    wall = ndimage.binary_closing(painted(cine, kept.start or 0))
    tracks = quick(replace(cine.study, frames=cine.study.frames[kept], times=None, myocardium=wall))
    assert reason in tracks.attrs["withheld"]
    assert tracks["posterior"]["peak_circumferential_strain"].isnull().all()
    assert not tracking_checks(tracks)[0].passed


@pytest.mark.parametrize("frames", [0, 4, slice(None)])
def test_a_hot_pixel_changes_nothing(cine, tracks, frames):
    spoilt = cine.study.frames.copy()
    spoilt[frames, 48, 32] = 65535
    before, after = (
        each["posterior"]["peak_circumferential_strain"]
        for each in (tracks, quick(replace(cine.study, frames=spoilt)))
    )
    assert after.mean() == pytest.approx(before.mean().item(), abs=0.002)


def test_uneven_frames_give_the_even_ones_strain_and_rate():
    cine, kept = simulate_tagged(**SMALL | {"frames": 20}), [0, 1, 2, 4, 5, 7, 8, 9, 12, 13, 17]
    even = quick(cine.study)["posterior"].mean(("chain", "draw"))
    study = replace(cine.study, frames=cine.study.frames[kept], times=cine.study.times[kept])
    uneven = quick(study)["posterior"].mean(("chain", "draw"))
    np.testing.assert_allclose(
        uneven["circumferential_strain"], even["circumferential_strain"][kept], atol=0.005
    )
    name = "peak_systolic_circumferential_strain_rate"
    assert uneven[name] == pytest.approx(even[name].item(), rel=0.1)


def test_two_series_of_lines_give_the_grids_strain(cine, tracks):
    first, second = (simulate_tagged(**SMALL, lines=family).study for family in (0, 1))
    second = replace(second, frames=0.7 * np.roll(second.frames, (2, -1), axis=(1, 2)))
    lines = quick(combine_lines(first, second))["posterior"]["peak_circumferential_strain"]
    assert lines.mean() == pytest.approx(
        tracks["posterior"]["peak_circumferential_strain"].mean().item(), abs=0.005
    )
    with pytest.raises(InputError, match="same direction"):
        combine_lines(first, first)
    with pytest.raises(InputError, match="crossing lines"):
        quick(first)


def test_a_contrast_between_segments_has_an_interval_that_holds_the_truth(cine, tracks):
    draws = regional_strain(tracks)["circumferential_engineering_strain"].sel(layer="whole", frame=4)
    contrast = draws.sel(segment="sector 1") - draws.sel(segment="sector 4")
    pixels = np.argwhere(cine.study.myocardium).astype(float)
    angles = np.angle((pixels - tracks["constant_data"]["centre"].values) @ [1, 1j])
    true = np.sqrt(1 + 2 * cine.green_strain(pixels, np.column_stack([-np.sin(angles), np.cos(angles)]))[4])
    sector = angles // (np.pi / 3) % 6
    assert contrast.min() > 0
    assert abs(contrast.mean() - true[sector == 0].mean() + true[sector == 3].mean()) < 3.5 * contrast.std()


def test_the_score_ranks_a_prior_that_is_too_coarse_last(cine, tracks):
    coarse = quick(cine.study, motion_prior=MotionPrior(knot_spacing=8))
    table = compare({"default": tracking_score(tracks), "coarse": tracking_score(coarse)})
    assert table["verdict"].to_dict() == {"default": "best", "coarse": "worse"}
    assert table["p"].min() > 0


def test_a_step_of_half_a_spacing_leaves_both_correspondences_in_the_draws():
    x, y = np.indices((70, 70))
    frames = np.array(
        [(2 + np.cos(np.pi * (x + shift) / 3)) * (2 + np.cos(np.pi * y / 3)) for shift in (0, 3)]
    )
    frames += np.random.default_rng(1).normal(0, 0.1, (2, 6, 6))[:, x % 6, y % 6]
    patch = (np.abs(x - 35) < 12) & (np.abs(y - 35) < 12)
    tracks = quick(TaggedStudy(frames, patch), chains=4)
    moved = point_draws(tracks, [[35, 35]]).values[:, :, 1, 0, 0] - 35
    assert np.abs(np.abs(moved) - 3).max() < 0.5
    assert 0.1 < np.mean(moved > 0) < 0.9


def test_steps_past_half_a_spacing_do_not_jump_a_tag():
    cine = simulate_tagged(**SMALL | {"frames": 7, "contraction": 0.4, "twist": 15, "drift": (3, 2)})
    assert np.linalg.norm(np.diff(cine.positions(cine.wall_points()), axis=0), axis=2).max() > 0.8 * 5
    assert errors(cine)[1].max() < 1


def test_a_sudden_shift_is_followed_by_the_anatomy(cine):
    frames = cine.study.frames.copy()
    frames[1:] = np.roll(frames[1:], (3, 2), axis=(1, 2))
    points = cine.wall_points()
    found = quick(replace(cine.study, frames=frames), points=points)["points"]["position"].values
    assert np.abs(found - cine.positions(points) - [3, 2])[1:].max() < 1


def test_a_faint_first_frame_is_still_the_reference():
    assert rms(errors(simulate_tagged(**SMALL, contrast=np.r_[0.2, FADE[1:]]))[1]) < 0.25


def test_quads_die_and_return_and_intervals_widen_meanwhile(tracks):
    gap, error = errors(simulate_tagged(**SMALL, contrast=FADE * ~np.isin(np.arange(10), [5, 6])))
    live, sd = (gap["quilt"]["mode"] >= 0).mean("node").values, gap["points"]["sd"].values
    assert live[[5, 6]].max() < 0.5 * live[[4, 7]].min()
    assert sd[[5, 6]].mean() > 2 * tracks["points"]["sd"].values[[5, 6]].mean()
    assert rms(error[6:]) < 0.25
    assert any("frames 5 to 6" in check.sentence for check in tracking_checks(gap))


@pytest.mark.parametrize("width", [64, 32], ids=["whole image", "left half"])
def test_pure_noise_gets_no_confident_position(cine, width):
    frames = cine.study.frames.copy()
    frames[5:, :width] = np.random.default_rng(0).normal(80, 3, frames[5:, :width].shape)
    tracks, error = errors(cine, replace(cine.study, frames=frames))
    blind = cine.wall_points()[:, 0] < width - 7
    sd = np.linalg.norm(tracks["points"]["sd"].values, axis=2)[:, blind]
    assert np.median(sd[5:]) > 3 * sd[1:5].mean()
    assert np.mean(error[5:, blind] < 2.5 * sd[5:]) > 0.8
    assert sd[1:5].mean() < 0.2
    assert not all(check.passed for check in tracking_checks(tracks))


def test_intervals_cover_the_truth_after_the_tags_have_gone():
    tracks, error = errors(simulate_tagged(**SMALL, contrast=FADE * (np.arange(10) < 5)))
    assert np.mean(error[5:] < 2 * np.linalg.norm(tracks["points"]["sd"].values[5:], axis=2)) > 0.8


def test_points_off_the_mask_leave_the_wall_as_it_was(cine, tracks):
    points = np.array([[6.0, 20.0], cine.wall_points()[0], [61.0, 4.0]])
    both = quick(cine.study, points=points)
    assert both["posterior"].equals(tracks["posterior"])
    assert np.abs(both["points"]["position"].values - cine.positions(points))[:, :2].max() < 0.5
    in_tissue, _, in_lung = both["points"]["sd"].mean(("frame", "axis")).values
    assert in_lung > 3 * in_tissue
    with pytest.raises(InputError, match="outside the tracked tissue"):
        point_draws(tracks, points)


def test_results_ignore_the_unit_of_the_signal(cine, tracks):
    scaled = errors(cine, replace(cine.study, frames=cine.study.frames * 1e-4))[0]
    np.testing.assert_allclose(scaled["points"]["position"], tracks["points"]["position"], atol=0.01)


def test_interpolated_pixels_add_no_certainty_and_strain_uses_millimetres(cine, tracks):
    frames = ndimage.zoom(cine.study.frames, (1, 1.4, 1), grid_mode=True, mode="reflect")
    mask = ndimage.zoom(cine.study.myocardium * 1.0, (1.4, 1), order=1, grid_mode=True, mode="reflect") > 0.5
    stretched = quick(replace(cine.study, frames=frames, myocardium=mask, pixel_size=(1.0, 1.4)))
    before, after = (each["posterior"]["peak_circumferential_strain"] for each in (tracks, stretched))
    assert after.mean() == pytest.approx(before.mean().item(), abs=0.005)
    assert after.std() > 0.6 * before.std()


@pytest.mark.parametrize(
    "name",
    [field.name for kind in (QuiltPrior, MotionPrior) for field in fields(kind) if field.name != "one_piece"],
)
def test_every_prior_field_reaches_the_result(cine, name):
    study = replace(cine.study, frames=cine.study.frames[:5], times=None)
    kind, keyword = (QuiltPrior, "prior") if hasattr(QuiltPrior, name) else (MotionPrior, "motion_prior")
    value = np.multiply(getattr(kind, name), 20 if name == "velocity_sd" else 0.5) - (name == "live_log_odds")
    before, after = (quick(study, **edit) for edit in ({}, {keyword: kind(**{name: value.tolist()})}))
    group, variable = ("quilt", "live_quads") if kind is QuiltPrior else ("posterior", "radial_strain")
    assert not before[group][variable].equals(after[group][variable])


def test_strain_maps_cover_the_wall_alone(cine, tracks):
    maps = strain_map(tracks)["circumferential_strain"]
    assert np.array_equal(np.isfinite(maps.sel(statistic="mean")), cine.study.myocardium)
    assert maps.sel(statistic="mean").mean() == pytest.approx(
        tracks["posterior"]["peak_circumferential_strain"].mean().item(), abs=0.003
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda s: {"frames": s.frames[:1]}, {}, "single frame"),
        (lambda s: {"frames": s.frames * np.nan}, {}, "NaN"),
        (lambda s: {"myocardium": s.myocardium & False}, {}, "empty"),
        (lambda s: {"myocardium": np.eye(64, dtype=bool)}, {}, "too small"),
        (lambda s: {}, {"points": [[5, 64]]}, "outside the 64 x 64 image"),
        (lambda s: {}, {"points": [[1, 2, 3]]}, "columns x and y"),
        (lambda s: {}, {"centre": (-4, 2)}, "centre"),
        (lambda s: {}, {"view": "axial"}, "short-axis or long-axis"),
        (lambda s: {}, {"burn_in": 64}, "burn-in"),
    ],
)
def test_bad_input_gets_one_line(cine, change, options, message):
    with pytest.raises(InputError, match=message) as fault:
        quick(replace(cine.study, **change(cine.study)), **options)
    assert "\n" not in str(fault.value)


def test_two_frames_are_enough(cine):
    study, points = replace(cine.study, frames=cine.study.frames[:2], times=None), cine.wall_points()
    found = quick(study, points=points)["points"]["position"].values
    assert rms(np.linalg.norm(found - cine.positions(points)[:2], axis=2)) < 0.3


def test_tracking_does_not_import_pymc():
    code = "import sys, cardiobayes.workflows.tagging.pipeline; sys.exit('pytensor' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.skipif(not SHARED.exists(), reason="needs the reference cases")
@pytest.mark.parametrize(("case", "limit"), [("phantom-short-axis", 0.12), ("bloch-thin-wall-2", 0.3)])
def test_reference_cases(case, limit):
    study = load_tagged(SHARED / case / "series.nii.gz", SHARED / case / "myocardium.nii.gz")
    truth = pd.read_csv(SHARED / case / "truth_points.csv").sort_values(["frame", "point"])
    truth = truth[["x", "y"]].to_numpy().reshape(len(study.frames), -1, 2)
    found = track(study, points=truth[0], random_seed=1, progressbar=False)["points"]["position"].values
    assert rms(np.linalg.norm(found - truth, axis=2)) < limit


def test_the_draws_do_not_depend_on_the_number_of_threads():
    study = simulate_tagged(size=64, frames=4, random_seed=0).study
    one, three = (track(study, cores=cores, random_seed=0, progressbar=False) for cores in (1, 3))
    assert one["motion"].equals(three["motion"]) and one["quilt"].equals(three["quilt"])
