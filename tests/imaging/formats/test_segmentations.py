import warnings

import numpy as np
import pydicom
import pytest
from pydicom import uid

from cardiobayes.imaging import InputError
from cardiobayes.imaging.masks import open_mask, place_mask
from cardiobayes.imaging.series import read_series

from ..writers import dataset, item, macros, place, short_axis_affine, write_dicom, write_nifti

with warnings.catch_warnings(action="ignore"):  # SWIG's, on import
    import SimpleITK as sitk

RADIUS = np.hypot(*(np.indices((26, 24)) - np.array([10, 13])[:, None, None]))
OUTLINES = np.dstack([RADIUS < 8, RADIUS < 0, np.roll(RADIUS < 7, 2, 0)])
POOLS = np.dstack([RADIUS <= 4, RADIUS < 0, np.roll(RADIUS <= 3, 2, 0)])
WALLS = OUTLINES & ~POOLS


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return read_series(write_dicom(tmp_path_factory.mktemp("scan"), np.ones((26, 24, 3, 2)), [0, 3]))


def placed(source, scans, part="myocardium"):
    return np.dstack([mask.pixels for mask in place_mask(open_mask(source, part), part, scans, None)])


def itk_image(folder, values):
    return sitk.ReadImage(write_nifti(folder / "source.nii", values.astype(np.uint8)))


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_a_cropped_and_flipped_label_map(tmp_path, scans, suffix):
    path = tmp_path / f"mask{suffix}"
    sitk.WriteImage(itk_image(tmp_path, 2 * WALLS + POOLS)[1:22, 22:3:-1], path, useCompression=True)
    assert np.array_equal(placed(path, scans), WALLS)
    assert np.array_equal(placed(f"{path}:1", scans, "blood pool"), POOLS)


def test_a_series_as_nrrd(tmp_path):
    series = np.random.default_rng(0).integers(0, 255, (6, 5, 3, 4))
    sitk.WriteImage(itk_image(tmp_path, series), tmp_path / "a.nrrd")
    scan = read_series(tmp_path / "a.nrrd")[2]
    assert np.array_equal(scan.frames, series[:, :, 2])
    np.testing.assert_allclose(
        scan.geometry.affine @ [1, 2, 0, 1], short_axis_affine() @ [1, 2, 2, 1], atol=1e-4
    )


def test_slicers_overlapping_layers(tmp_path, scans):
    image, path = (
        sitk.Compose([itk_image(tmp_path, part) for part in (OUTLINES, POOLS)]),
        tmp_path / "a.seg.nrrd",
    )
    for k, name in enumerate(("Epi", "Blood pool")):
        for key, value in {"ID": k, "Name": name, "Layer": k, "LabelValue": 1}.items():
            image.SetMetaData(f"Segment{k}_{key}", str(value))
    sitk.WriteImage(image, path)
    assert np.array_equal(placed(path, scans), WALLS)
    assert np.array_equal(placed(f"{path}:epi", scans), OUTLINES)
    with pytest.raises(InputError, match="has no segment '3'"):
        placed(f"{path}:3", scans)


def test_a_dicom_segmentation_that_leaves_out_its_empty_slice(tmp_path, scans):
    drawn = [(number, z) for number in (1, 2) for z in (2, 0)]
    pixels = np.stack([(WALLS, POOLS)[number - 1][:, :, z].T for number, z in drawn]).astype(np.uint8)
    data = dataset(uid.SegmentationStorage, pixels, 99, bits=8)
    data.PixelData = pydicom.pixels.pack_bits(pixels)
    data.update(
        {"Modality": "SEG", "SegmentationType": "BINARY", "BitsAllocated": 1, "BitsStored": 1, "HighBit": 0}
    )
    data.SegmentSequence = [
        item({"SegmentNumber": k, "SegmentLabel": name}) for k, name in ((1, "wall"), (2, "pool"))
    ]
    _, orientation, measures = place(short_axis_affine(), 0)
    data.SharedFunctionalGroupsSequence = [macros(PlaneOrientation=orientation, PixelMeasures=measures)]
    data.PerFrameFunctionalGroupsSequence = [
        macros(
            PlanePosition=place(short_axis_affine(), z)[0],
            SegmentIdentification={"ReferencedSegmentNumber": k},
        )
        for k, z in drawn
    ]
    data.save_as(tmp_path / "seg.dcm", enforce_file_format=True)
    assert np.array_equal(placed(tmp_path / "seg.dcm", scans), WALLS)
    assert np.array_equal(placed(f"{tmp_path}/seg.dcm:pool", scans, "blood pool"), POOLS)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.dcm", "a.zip"])
def test_an_unreadable_mask_is_named(tmp_path, name):
    (tmp_path / name).write_text("no image here")
    with pytest.raises(InputError, match=name):
        open_mask(tmp_path / name, "myocardium")
