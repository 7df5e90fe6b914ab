import json

import nibabel as nib
import numpy as np

from cardiobayes.imaging import load_perfusion
from cardiobayes.models import simulate_scanner
from cardiobayes.workflows.cli import main

from ...imaging.writers import IDENTIFIERS, short_axis_affine, write_dicom, write_nifti


def test_masks_can_be_corrected_and_handed_back(tmp_path, capsys):
    phantom = simulate_scanner(3, pixels=350, frames=30, breathing=2)
    affine = short_axis_affine(pixel=(phantom.pixel_size,) * 2)
    dicom, out = (
        write_dicom(tmp_path / "dicom", phantom.series[:, :, None], phantom.times, affine=affine),
        tmp_path / "out",
    )
    command = ["masks", str(dicom), "--mask-frame=0", "--out", str(out)]
    assert main(command) == 0
    summary, image = json.loads((out / "summary.json").read_text()), nib.load(out / "myocardium.nii.gz")
    assert np.allclose(image.affine[:, [0, 1, 3]], affine[:, [0, 1, 3]], atol=1e-3)
    assert image.get_data_dtype() == np.uint8 and np.shape(summary["insertion"]) == (1, 2)
    assert not any(name in (out / "report.html").read_text() for name in IDENTIFIERS)

    corrected = np.asarray(image.dataobj) & phantom.myocardium[..., None]
    assert corrected.sum() > 0.98 * phantom.myocardium.sum()
    nib.save(nib.Nifti1Image(corrected, image.affine), out / "myocardium.nii.gz")
    study = load_perfusion(dicom, out / "myocardium.nii.gz", out / "blood_pool.nii.gz", mask_frame=0)
    assert np.array_equal(study.wall, corrected[..., 0])
    before = (out / "report.html").read_text()
    assert main(["report", str(out)]) == 0 and (out / "report.html").read_text() != before
    assert main(command) == 2 and "has been edited" in capsys.readouterr().err


def test_a_scan_without_a_heart_asks_for_a_mask(tmp_path, capsys):
    series = write_nifti(tmp_path / "noise.nii", np.random.default_rng(0).random((60, 50, 1, 30)))
    assert main(["masks", str(series), "--out", str(tmp_path / "out")]) == 2
    assert "--myocardium" in capsys.readouterr().err and not (tmp_path / "out").exists()
