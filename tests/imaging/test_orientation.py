import json

import numpy as np
import pytest
from PIL import Image

from cardiobayes.imaging import InputError, load_perfusion, load_tagged
from cardiobayes.models import simulate_perfusion

from .writers import write_nifti

PHANTOM = simulate_perfusion(4, pixels=250, frames=30)
SERIES, WALL, POOL = (
    np.roll(image, (3, -5), (0, 1)) for image in (PHANTOM.series, PHANTOM.myocardium, PHANTOM.blood_pool)
)


def png(path, mask):
    Image.fromarray(255 * mask.T.astype(np.uint8)).save(path)
    return path


def converted(folder, series):
    (folder / "a.json").write_text(json.dumps({"ConversionSoftware": "dcm2niix"}))
    return write_nifti(folder / "a.nii.gz", series[:, :, None])


@pytest.mark.parametrize("turn", [np.asarray, np.fliplr, np.flipud, np.transpose, np.rot90])
def test_masks_without_a_position_are_turned_onto_the_heart(tmp_path, turn):
    masks = png(tmp_path / "w.png", turn(WALL)), png(tmp_path / "p.png", turn(POOL))
    study = load_perfusion(converted(tmp_path, SERIES), *masks, times=PHANTOM.times)
    assert np.array_equal(study.wall, WALL) and np.array_equal(study.blood_pool, POOL)
    assert ("has no position" in study.preparation[0]) == (turn is not np.asarray)


def test_a_blood_pool_alone_can_be_mirrored(tmp_path):
    series, wall, pool = (
        np.pad(a, [(0, 0), (0, 30), (0, 0)][: a.ndim], "edge") for a in (SERIES, WALL, POOL)
    )
    masks = write_nifti(tmp_path / "w.nii", wall), png(tmp_path / "p.png", pool[:, ::-1])
    study = load_perfusion(converted(tmp_path, series), *masks, times=PHANTOM.times)
    assert np.array_equal(study.blood_pool, pool)


def test_a_mask_that_may_be_mirrored_is_refused_where_the_images_cannot_tell(tmp_path):
    series = converted(tmp_path, PHANTOM.series + PHANTOM.series[:, ::-1])
    masks = png(tmp_path / "w.png", PHANTOM.myocardium), png(tmp_path / "p.png", PHANTOM.blood_pool)
    with pytest.raises(InputError, match="may be mirrored"):
        load_perfusion(series, *masks, times=PHANTOM.times)
    with pytest.raises(InputError, match="may be mirrored"):
        load_tagged(series, masks[0])
