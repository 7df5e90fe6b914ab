"""The DICOM files in a folder, on a disc or in a zip archive, and their pixels."""

import zipfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import get_decoder, iter_pixels  # pyright: ignore[reportPrivateImportUsage]
from pydicom.uid import JPEGExtended12Bit

from ..errors import InputError, reading
from ..limits import MAX_FILES, MAX_ZIPPED_BYTES

type File = Path | zipfile.Path

get_decoder(JPEGExtended12Bit).add_plugin("cardiobayes", (f"{__package__}.jpeg", "decode_frame"))


@contextmanager
def open_files(path: Path) -> Generator[list[File]]:
    """Every file that `path` stands for. An archive is read in place, so no copy of a patient's scan is left."""
    if path.is_dir() or path.suffix.lower() != ".zip":
        yield list(list_files(path))
        return
    with reading(path, "a zip archive"):
        archive = zipfile.ZipFile(path)
    with archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        if len(members) > MAX_FILES or any(member.file_size > MAX_ZIPPED_BYTES for member in members):
            raise InputError(
                f"{path}: is past the limit of {MAX_FILES:,} files, each of {MAX_ZIPPED_BYTES // 10**9} GB"
            )
        root = zipfile.Path(archive)
        yield [root / name for name in sorted(member.filename for member in members)]


def list_files(path: Path) -> list[Path]:
    """The file itself, or all below a folder. A disc's index stands for its folder."""
    if path.name.upper() == "DICOMDIR" and path.is_file():
        path = path.parent
    if not path.is_dir():
        return [path]
    files = []
    for folder, _, names in path.walk():
        files += [folder / name for name in names if (folder / name).is_file()]
        if len(files) > MAX_FILES:
            raise InputError(f"{path}: holds more than the limit of {MAX_FILES:,} files")
    return sorted(files)


def read_header(file: File) -> pydicom.Dataset | None:
    """All but the pixels, or None if this is no DICOM file."""
    with file.open("rb") as stream:
        if stream.read(132)[128:] != b"DICM":
            return None
        stream.seek(0)
        return pydicom.dcmread(stream, stop_before_pixels=True)


def read_images(file: File, indices: list[int]) -> Iterator[np.ndarray]:
    """These frames of a file, each as (x, y) stored values."""
    with file.open("rb") as stream:
        data = pydicom.dcmread(stream)
    return (pixels.T for pixels in iter_pixels(data, indices=indices))
