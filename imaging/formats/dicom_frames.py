"""What the headers of classic and enhanced DICOM files say about each image."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.misc import is_dicom
from pydicom.valuerep import DT, TM

from ..errors import InputError, reading
from ..limits import MAX_FILES, check_shape

# A description is free text and can hold a name, so only these words of it are ever shown.
KNOWN_WORDS = re.compile(r"stress|rest|aif|moco|perf|tag|grid|cine|locali[sz]er|scout", re.IGNORECASE)
NOT_MAGNITUDE = {"P", "PHASE", "R", "REAL", "I", "IMAGINARY"}
DAY = 86_400.0


@dataclass(frozen=True, eq=False)
class Frame:
    """One image. `clocks` holds each time stamp that it has, in seconds."""

    path: Path
    index: int
    instance: str
    series: str
    number: int
    words: tuple[str, ...]
    shape: tuple[int, int]
    echo: int
    position: np.ndarray | None
    directions: np.ndarray | None
    location: float | None
    pixel_size: tuple[float, float] | None
    thickness: float
    clocks: dict[str, float]
    rank: int | None
    slope: float
    intercept: float
    preparation: tuple[float | None, float | None]


def read_frames(path: Path) -> list[Frame]:
    """The grey magnitude images in a file or below a folder, each once. Other files are passed over."""
    frames: dict[tuple[str, int], Frame] = {}
    for file in list_files(path):
        with reading(file, "DICOM"):
            if is_dicom(file):
                for frame in _frames_of(file):
                    frames.setdefault((frame.instance, frame.index), frame)
    return list(frames.values())


def list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = []
    for folder, _, names in path.walk():
        files += [folder / name for name in names if (folder / name).is_file()]
        if len(files) > MAX_FILES:
            raise InputError(f"{path}: holds more than the limit of {MAX_FILES:,} files")
    return sorted(files)


def _frames_of(path: Path) -> list[Frame]:
    header = pydicom.dcmread(path, stop_before_pixels=True)
    if "Rows" not in header:
        if "MR Image" in getattr(header.file_meta.get("MediaStorageSOPClassUID"), "name", ""):
            raise InputError(f"{path}: is cut short, and has no image")
        return []
    if header.get("SamplesPerPixel", 1) != 1:
        return []
    count = int(header.get("NumberOfFrames") or 1)
    check_shape(path, (header.Columns, header.Rows, count))
    shared = _macros(header.get("SharedFunctionalGroupsSequence"), 0)
    per_frame = header.get("PerFrameFunctionalGroupsSequence")
    frames = [_frame(path, index, [*_macros(per_frame, index), *shared, header]) for index in range(count)]
    return [frame for frame in frames if frame is not None]


def _macros(groups: Any, index: int) -> list[pydicom.Dataset]:
    """The standard functional groups of an enhanced file's frame, each a small data set."""
    if not groups:
        return []
    return [group[0] for group in groups[index] if group.VR == "SQ" and group.value and not group.is_private]


def _frame(path: Path, index: int, scopes: list[pydicom.Dataset]) -> Frame | None:
    def get(*keywords: str) -> Any:
        values = (scope.get(keyword) for keyword in keywords for scope in scopes)
        return next((value for value in values if value is not None and value != ""), None)

    def number(*keywords: str) -> float | None:
        value = get(*keywords)
        return None if value is None else float(np.ravel(value)[0])

    if NOT_MAGNITUDE & {*np.ravel(get("ImageType") or [])[2:4], get("ComplexImageComponent")}:
        return None
    clocks = {}
    if stamp := get("FrameAcquisitionDateTime", "FrameReferenceDateTime", "AcquisitionDateTime"):
        clocks["AcquisitionDateTime"] = _time_of_day(DT(stamp))
    if stamp := get("AcquisitionTime"):
        clocks["AcquisitionTime"] = _time_of_day(TM(str(stamp).replace(":", "")))
    if (trigger := number("TriggerTime", "NominalCardiacTriggerDelayTime")) is not None:
        clocks["TriggerTime"] = trigger / 1000
    if (step := number("FrameTime")) is not None:
        clocks["FrameTime"] = index * step / 1000
    position, cosines, spacing = (
        get("ImagePositionPatient"),
        get("ImageOrientationPatient"),
        get("PixelSpacing"),
    )
    rank = number("TemporalPositionIndex", "TemporalPositionIdentifier")
    series, description = str(get("SeriesInstanceUID")), str(get("SeriesDescription") or "")
    return Frame(
        path=path,
        index=index,
        # Scripts often copy one identifier to every file, so a duplicate must match in time and place too.
        instance=f"{get('SOPInstanceUID') or path} {series} {clocks} {position} {get('InstanceNumber')}",
        series=series,
        number=int(number("SeriesNumber") or 0),
        words=tuple(dict.fromkeys(word.lower() for word in KNOWN_WORDS.findall(description))),
        shape=(int(get("Columns")), int(get("Rows"))),
        echo=int(number("EchoNumbers") or 1),
        position=None if position is None else np.array(position, float).reshape(3),
        directions=None if cosines is None else np.array(cosines, float).reshape(2, 3),
        location=number("SliceLocation"),
        pixel_size=None if spacing is None else (float(spacing[1]), float(spacing[0])),
        thickness=number("SliceThickness") or 1.0,
        clocks=clocks,
        rank=None if rank is None else int(rank),
        slope=number("RescaleSlope") or 1.0,
        intercept=number("RescaleIntercept") or 0.0,
        preparation=(number("FlipAngle"), number("InversionTime", "InversionTimes") or None),
    )


def _time_of_day(stamp: Any) -> float:
    return stamp.hour * 3600 + stamp.minute * 60 + stamp.second + stamp.microsecond / 1e6
