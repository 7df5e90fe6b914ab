"""Save arrays as scanners and other programs do. Series are (x, y, slice, frame)."""

import datetime
import json
import struct
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pydicom
import tifffile
from PIL import Image
from pydicom import uid
from scipy.io import savemat
from skimage.measure import find_contours

IDENTIFIERS = ("Zzyzx", "ID-8675309", "19470213", "Quux General")


def short_axis_affine(pixel=(1.4, 1.6), gap=12.0):
    """An oblique plane seen from the apex, with anterior towards -y and the septum towards -x."""
    apex = np.array([-0.6, 0.65, -0.45]) / np.linalg.norm([-0.6, 0.65, -0.45])
    down = np.array([0, 0, -1.0]) + apex[2] * apex
    down /= np.linalg.norm(down)
    across = np.cross(apex, down)
    affine = np.eye(4)
    affine[:3] = np.column_stack([across * pixel[0], down * pixel[1], -apex * gap, [60.0, 90.0, 40.0]])
    return affine


def write_nifti(path, values, affine=None, interval=None):
    values = values.astype(np.uint8) if values.dtype == bool else values
    image = nib.Nifti1Image(values, short_axis_affine() if affine is None else affine)
    image.header["descrip"] = IDENTIFIERS[0]
    if interval:
        image.header.set_xyzt_units("mm", "sec")
        image.header["pixdim"][4] = interval
    nib.save(image, path)
    return path


def write_times(path, times):
    Path(path).write_text("time_s\n" + "".join(f"{float(time)!r}\n" for time in times))
    return path


def dataset(sop_class, pixels, number, bits=16):
    data = pydicom.Dataset()
    data.file_meta = pydicom.FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    data.SOPClassUID, data.Modality, data.SeriesNumber = sop_class, "MR", number
    data.SeriesInstanceUID = f"1.2.3.{number}"
    data.PatientName, data.PatientID, data.PatientBirthDate, data.InstitutionName = IDENTIFIERS
    data.SeriesDescription = f"{IDENTIFIERS[0]} stress perf"
    data.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", bits)
    return data


def place(affine, index):
    lps = np.diag([-1.0, -1, 1, 1]) @ affine
    size = np.linalg.norm(lps[:3, :2], axis=0)
    return (
        {"ImagePositionPatient": np.round(lps @ [0, 0, index, 1], 6)[:3].tolist()},
        {"ImageOrientationPatient": np.round(lps[:3, :2] / size, 9).T.ravel().tolist()},
        {"PixelSpacing": np.round(size[::-1], 6).tolist(), "SliceThickness": 8},
    )


def _stamp(seconds):
    return datetime.datetime(2020, 5, 17) + datetime.timedelta(seconds=float(seconds))


def write_dicom(
    folder, series, times, *, affine=None, clock="acquisition", start=36_000.0, number=6, suffix="",
    rescale=(1, 0), syntax=None, edit=None,
):  # fmt: skip
    """One file per image, under names and instance numbers in no order. `edit(data, z, t)` alters each."""
    folder.mkdir(exist_ok=True)
    affine = short_axis_affine() if affine is None else affine
    order = np.random.default_rng(number).permutation(np.prod(series.shape[2:]))
    for name, (z, t) in zip(order, np.ndindex(series.shape[2:]), strict=True):
        stored = np.round((series[:, :, z, t].T - float(rescale[1])) / rescale[0]).astype(np.uint16)
        data = dataset(uid.MRImageStorage, stored, number)
        data.RescaleSlope, data.RescaleIntercept = rescale
        data.InstanceNumber = int(name)
        for tags in place(affine, z):
            data.update(tags)
        moment = times[t] + 0.125 * z
        # Each scanner keeps one of the two clocks nearly still.
        data.AcquisitionTime = f"{_stamp(start + moment * (clock == 'acquisition')):%H%M%S.%f}"
        data.TriggerTime = round(1000 * moment, 3) if clock == "trigger" else 300 + 125 * z + name % 7
        if edit:
            edit(data, z, t)
        if syntax:
            data.compress(syntax)
        data.save_as(folder / f"{name:04d}_{number}{suffix}", enforce_file_format=True)
    return folder


def item(tags):
    data = pydicom.Dataset()
    data.update(tags)
    return data


def macros(**groups):
    return item({f"{name}Sequence": [item(tags)] for name, tags in groups.items()})


def write_enhanced(path, series, times, start=86_390.0):
    affine, images = short_axis_affine(), list(np.ndindex(series.shape[2:]))[::-1]
    data = dataset(uid.EnhancedMRImageStorage, np.stack([series[:, :, z, t].T for z, t in images]), 9)
    _, orientation, measures = place(affine, 0)
    data.AcquisitionDateTime = f"{_stamp(start):%Y%m%d%H%M%S}"
    data.SharedFunctionalGroupsSequence = [macros(PlaneOrientation=orientation, PixelMeasures=measures)]
    data.PerFrameFunctionalGroupsSequence = [
        macros(
            PlanePosition=place(affine, z)[0],
            FrameContent={
                "FrameAcquisitionDateTime": f"{_stamp(start + times[t] + 0.125 * z):%Y%m%d%H%M%S.%f}"
            },
        )
        for z, t in images
    ]
    data.save_as(path, enforce_file_format=True)
    return path


def write_contours(path, walls, frame=0):
    """QMass contours of (x, y, slice) rings, among sections that a reader must skip."""
    lines = ["[FILE HEADER]", f"Patient_name={IDENTIFIERS[0]}", "", "[XYCONTOUR]", "0 0 5 1.0", "1", "3 4"]
    for index in range(walls.shape[2]):
        for kind, points in enumerate(sorted(find_contours(walls[:, :, index], 0.5), key=len)):
            lines += ["[XYCONTOUR]", f"{index} {frame} {kind} 1.0", str(len(points))]
            lines += [f"{x} {y}" for x, y in points]
    path.write_text("\r\n".join([*lines, "[POINT]", "1 2", ""]))
    return path


def write_matlab_73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            file[name] = values.T
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + struct.pack("<H", 0x200) + b"IM")
    return path


def every_form(folder, series, times, wall, pool):
    """One slice in each format, as the arguments of `load_perfusion`. The first eight are placed."""
    volume, images = series[:, :, None], series.transpose(2, 1, 0)
    table = write_times(folder / "times.csv", times)
    masks = {
        "myocardium": write_nifti(folder / "wall.nii.gz", wall[:, :, None]),
        "blood_pool": write_nifti(folder / "pool.nii.gz", pool[:, :, None]),
    }
    labels = nib.Nifti1Image((2 * wall + pool).astype(np.uint8)[:, :, None], short_axis_affine())
    turned = folder / "turned.nii"
    nib.save(labels.as_reoriented(np.array([[2, -1], [0, -1], [1, 1]])), turned)
    for name, mask in (("wall", wall), ("pool", pool)):
        Image.fromarray(255 * mask.T.astype(np.uint8)).convert("RGBA").save(folder / f"{name}.png")
        np.save(folder / f"{name}.npy", mask.T)
    pictures = {"myocardium": folder / "wall.png", "blood_pool": folder / "pool.png"}
    nib.save(nib.AnalyzeImage(series.astype(np.float32), None), folder / "series.hdr")
    arrays = {"data": series.swapaxes(0, 1), "wall": wall.T.astype(float), "pool": pool.T.astype(np.uint8)}
    savemat(folder / "all.mat", arrays)
    write_matlab_73(folder / "new.mat", **arrays)
    np.savez(folder / "all.npz", **arrays)
    np.save(folder / "series.npy", images)
    tifffile.imwrite(folder / "series.tif", images, imagej=True)
    messy = write_dicom(folder / "messy", volume, times, start=86_380.0, suffix=".IMA", rescale=(0.5, -100))
    (messy / "notes.json").write_text(json.dumps({"stray": True}))
    (messy / ".DS_Store").write_bytes(bytes(300))
    write_dicom(messy / "localiser", volume[..., :1], times, number=1)
    contours = write_contours(folder / "study.con", wall[:, :, None])

    def variables(name):
        parts = {"series": "data", "myocardium": "wall", "blood_pool": "pool"}
        return {key: f"{folder / name}:{part}" for key, part in parts.items()} | {"times": table}

    nifti = {"series": write_nifti(folder / "series.nii.gz", volume), "times": table}
    return {
        "nifti": nifti | masks,
        "turned label map": nifti | {"myocardium": turned, "blood_pool": turned},
        "contours": nifti | masks | {"myocardium": contours},
        "dicom trigger": {"series": write_dicom(folder / "ge", volume, times, clock="trigger")} | masks,
        "dicom midnight": {"series": messy, "myocardium": f"{turned}:2", "blood_pool": f"{turned}:1"},
        "dicom rle": {"series": write_dicom(folder / "rle", volume, times, syntax=uid.RLELossless)}
        | pictures,
        "dicom enhanced": {"series": write_enhanced(folder / "enhanced.dcm", volume, times)} | masks,
        "analyze": {"series": folder / "series.img", "times": table} | masks,
        "matlab": variables("all.mat"),
        "matlab 7.3": variables("new.mat"),
        "npz": variables("all.npz"),
        "npy": {"series": folder / "series.npy", "times": table}
        | {"myocardium": folder / "wall.npy", "blood_pool": folder / "pool.npy"},
        "tiff": {"series": folder / "series.tif", "times": table} | pictures,
    }


def small_scan(seed=0, **options):
    """A phantom in whole grey values and milliseconds, which every format holds exactly, and not square."""
    from cardiobayes.models import simulate_perfusion

    phantom = simulate_perfusion(seed, **{"pixels": 250, "frames": 36} | options)
    series = np.round(phantom.series[:, 2:]).astype(np.uint16)
    return series, np.round(phantom.times, 3), phantom.myocardium[:, 2:], phantom.blood_pool[:, 2:]


def saturate(phantom, sequence, peak_rate, seed=0):
    """A noise-free phantom as `sequence` shows it, with the blood's R1 rising by `peak_rate`."""
    contrast = phantom.series - phantom.series[..., :3].mean(axis=2, keepdims=True)
    native = 1000 / np.where(phantom.myocardium, sequence.t1_myocardium, sequence.t1_blood)
    signal = 3000 * sequence.signal(
        native[..., None] + peak_rate * contrast / contrast[phantom.blood_pool].max()
    )
    noise = np.ptp(signal[phantom.myocardium].mean(axis=0)) / 30
    return np.hypot(*np.random.default_rng(seed).normal([[[[1]]], [[[0]]]] * signal, noise))
