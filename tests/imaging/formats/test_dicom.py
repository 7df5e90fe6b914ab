import shutil
import warnings

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate

from cardiobayes.imaging import InputError, load_tagged, load_tagged_slices
from cardiobayes.imaging.series import read_series

from ..writers import IDENTIFIERS, short_axis_affine, write_dicom, write_enhanced

SERIES = np.random.default_rng(0).integers(0, 4000, (36, 32, 3, 5)).astype(np.uint16)
TIMES = np.array([0, 0.9, 1.7, 2.8, 3.6])


def assert_reads_back(source):
    scans = read_series(source)
    assert np.array_equal(np.stack([scan.frames for scan in scans], axis=2), SERIES)
    for z, scan in enumerate(scans):
        np.testing.assert_allclose(scan.times, TIMES + 0.125 * z)
        np.testing.assert_allclose(
            scan.geometry.affine @ [3, 4, 0, 1], short_axis_affine() @ [3, 4, z, 1], atol=1e-4
        )


@pytest.mark.parametrize(
    "options",
    [{"clock": "trigger"}, {"start": 86_398.0}, {"rescale": (0.25, -7)}, {"syntax": uid.JPEG2000Lossless}],
)
def test_interleaved_slices_in_any_order(tmp_path, options):
    assert_reads_back(write_dicom(tmp_path, SERIES, TIMES, **options))


def test_enhanced_multi_frame(tmp_path):
    assert_reads_back(write_enhanced(tmp_path / "one", SERIES, TIMES, start=86_398.0))


def test_copies_and_phase_images_are_passed_over(tmp_path):
    write_dicom(tmp_path / "a", SERIES, TIMES)
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    phase = {"ImageType": ["ORIGINAL", "PRIMARY", "P"]}
    write_dicom(tmp_path / "phase", SERIES // 2, TIMES, edit=lambda data, z, t: data.update(phase))
    assert_reads_back(tmp_path)


def test_several_series_are_listed_without_identifiers_and_can_be_chosen(tmp_path):
    write_dicom(tmp_path, SERIES, TIMES, number=6)
    write_dicom(tmp_path, SERIES[:, :, :1] // 2, TIMES, number=11)
    for source in (tmp_path, f"{tmp_path}:7"):
        with pytest.raises(
            InputError, match=r"6 \(36 x 32, 3 slices, 5 frames, stress, perf\); 11 "
        ) as error:
            read_series(source)
        assert IDENTIFIERS[0] not in str(error.value)
    assert_reads_back(f"{tmp_path}:6")


def test_slices_in_series_of_their_own_are_joined(tmp_path):
    def own_series(data, z, t):
        data.SeriesNumber, data.SeriesInstanceUID = 20 - z, f"1.2.{z}"

    assert_reads_back(f"{write_dicom(tmp_path, SERIES, TIMES, edit=own_series)}:18,19,20")


def test_a_cine_is_timed_by_its_trigger(tmp_path):
    def reconstructed_backwards(data, z, t):
        data.AcquisitionTime = f"1000{50 - 5 * t}"

    write_dicom(tmp_path, SERIES, TIMES / 20, clock="trigger", edit=reconstructed_backwards)
    study = load_tagged(tmp_path, slice=1)
    assert np.array_equal(study.frames, SERIES[:, :, 1].transpose(2, 0, 1))
    np.testing.assert_allclose(study.times, TIMES / 20)
    assert study.pixel_size == (1.4, 1.6)
    assert len(load_tagged_slices(tmp_path)) == 3


def test_frames_without_a_clock_are_not_ordered_by_shuffled_numbers(tmp_path):
    with pytest.raises(InputError, match="cannot be put in order"):
        read_series(write_dicom(tmp_path, SERIES, TIMES, clock="none"))


@pytest.mark.parametrize("kept", [400, 1500])
def test_a_truncated_file_is_named(tmp_path, kept):
    victim = sorted(write_dicom(tmp_path, SERIES, TIMES).iterdir())[4]
    victim.write_bytes(victim.read_bytes()[:kept])
    with pytest.raises(InputError, match=victim.name):
        read_series(tmp_path)


def test_a_truncated_file_of_another_series_does_no_harm(tmp_path):
    (stray,) = write_dicom(tmp_path, SERIES[:, :, :1, :1], TIMES, number=1).iterdir()
    stray.write_bytes(stray.read_bytes().partition(b"\x28\x00\x02\x00US")[0])
    assert_reads_back(write_dicom(tmp_path, SERIES, TIMES))


def test_a_huge_header_is_refused(tmp_path):
    data = pydicom.dcmread(write_enhanced(tmp_path / "one", SERIES, TIMES))
    data.Rows = data.Columns = 60_000
    data.save_as(tmp_path / "one")
    with pytest.raises(InputError, match="past the limit"):
        read_series(tmp_path)


@pytest.mark.parametrize("syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "ImplicitVRLittleEndian"])
def test_as_an_archive_compresses_them(tmp_path, syntax):
    with warnings.catch_warnings(action="ignore"):  # SWIG's, on import
        import gdcm
    for path in write_dicom(tmp_path, SERIES, TIMES).iterdir():
        reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
        reader.SetFileName(str(path))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
    assert_reads_back(tmp_path)


def spoil(data, keyword, text):
    """Write a value that pydicom itself would refuse to."""
    tag, text = pydicom.tag.Tag(keyword), text.encode() + b" " * (len(text) % 2)
    data[tag] = RawDataElement(tag, pydicom.datadict.dictionary_VR(tag), len(text), text, 0, False, True)
    data.set_original_encoding(False, True, "iso8859")


@pytest.mark.parametrize(
    ("keyword", "text"),
    [
        ("AcquisitionDateTime", "99999999999999"),
        ("SeriesNumber", "REMOVED"),
        ("InstanceNumber", "n/a"),
        ("ContentTime", "XXXXXX"),
        ("FlipAngle", "none"),
        ("PixelSpacing", "1,6\\1,4"),
    ],
)
def test_a_malformed_tag_that_is_not_needed_does_no_harm(tmp_path, keyword, text):
    write_dicom(
        tmp_path, SERIES[:, :, :1, :1], TIMES, number=1, edit=lambda d, z, t: spoil(d, "PixelSpacing", "?")
    )
    assert_reads_back(
        write_dicom(tmp_path, SERIES, TIMES, edit=lambda data, z, t: spoil(data, keyword, text))
    )


@pytest.mark.parametrize(
    "keyword", ["PixelSpacing", "RescaleSlope", "ImagePositionPatient", "AcquisitionTime"]
)
def test_a_malformed_tag_that_is_needed_is_named(tmp_path, keyword):
    write_dicom(
        tmp_path, SERIES[:, :, :1], TIMES, edit=lambda data, z, t: spoil(data, keyword, IDENTIFIERS[0])
    )
    with pytest.raises(InputError, match=f"{keyword} is malformed") as error:
        read_series(tmp_path)
    assert IDENTIFIERS[0] not in str(error.value)


def test_a_zip_and_a_discs_index(tmp_path):
    disc = write_dicom(tmp_path / "disc", SERIES, TIMES)
    (disc / "DICOMDIR").write_bytes(b"")
    assert_reads_back(disc / "DICOMDIR")
    assert_reads_back(shutil.make_archive(tmp_path / "scan", "zip", tmp_path, "disc") + ":6")


def test_deflated_and_twelve_bit_jpeg(tmp_path):
    def deflate(data, z, t):
        data.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian

    def jpeg(data, z, t):
        data.PixelData = encapsulate([imagecodecs.jpeg8_encode(data.pixel_array, 100, bitspersample=12)])
        data.file_meta.TransferSyntaxUID, data.BitsStored, data.HighBit = uid.JPEGExtended12Bit, 12, 11

    assert_reads_back(write_dicom(tmp_path / "a", SERIES, TIMES, edit=deflate))
    lossy = read_series(write_dicom(tmp_path / "b", SERIES, TIMES, edit=jpeg))
    np.testing.assert_allclose(lossy[1].frames, SERIES[:, :, 1], atol=2)


@pytest.mark.parametrize(
    ("keyword", "values"),
    [
        ("EchoTime", (1.1, 3.1)),
        ("InversionTime", (20, 110)),
        ("ImageType", (["ORIGINAL", "PRIMARY", "F"], ["ORIGINAL", "PRIMARY", "W"])),
        ("ImageComments", ("first", "second")),
    ],
)
def test_a_further_dimension_is_never_read_as_time(tmp_path, keyword, values):
    both, times = (
        np.stack([SERIES, SERIES // 2], axis=4).reshape(36, 32, 3, 10),
        np.add.outer(TIMES, [0, 0.002]),
    )
    write_dicom(tmp_path, both, times.ravel(), edit=lambda data, z, t: data.update({keyword: values[t % 2]}))
    with pytest.raises(InputError, match="several images" if keyword == "ImageComments" else r"6\.1 .*6\.2 "):
        read_series(tmp_path)
    if keyword != "ImageComments":
        assert_reads_back(f"{tmp_path}:6.1")
