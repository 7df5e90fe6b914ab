"""What the headers of classic and enhanced DICOM files say about each image."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pydicom
from pydicom.datadict import keyword_dict
from pydicom.errors import BytesLengthException
from pydicom.multival import MultiValue
from pydicom.valuerep import DT, TM

from ..errors import InputError, reading
from ..geometry import LPS_TO_RAS
from ..limits import check_shape
from .dicom_files import File, read_header

# A description is free text and can hold a name, so only these words of it are ever shown.
KNOWN_WORDS = re.compile(r"stress|rest|aif|moco|perf|tag|grid|cine|locali[sz]er|scout", re.IGNORECASE)
NOT_MAGNITUDE = {"P", "PHASE", "R", "REAL", "I", "IMAGINARY"}
DAY = 86_400.0

CLOCK_TAGS = {
    "TriggerTime": ("TriggerTime", "NominalCardiacTriggerDelayTime"),
    "AcquisitionDateTime": ("FrameAcquisitionDateTime", "FrameReferenceDateTime", "AcquisitionDateTime"),
    "AcquisitionTime": ("AcquisitionTime",),
    "ContentTime": ("ContentTime",),
    "FrameTime": ("FrameTime",),
}
COUNTER_TAGS = ("TemporalPositionIndex", "TemporalPositionIdentifier", "AcquisitionNumber", "InstanceNumber")
#: What can differ between the images of one slice and one heartbeat, by the words that a listing uses.
DIMENSION_TAGS = {
    "echo": ("EchoNumbers",),
    "echo time": ("EffectiveEchoTime", "EchoTime"),
    "recovery time": ("InversionTime", "InversionTimes"),
    "flip angle": ("FlipAngle",),
    "b-value": ("DiffusionBValue",),
}
# Without these an image's values or its place would be wrong. Any other malformed tag counts as absent.
NEEDED_TAGS = {
    "PixelSpacing",
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "RescaleSlope",
    "RescaleIntercept",
}


@dataclass(frozen=True, eq=False)
class Frame:
    """One image.

    `clocks` holds each time stamp that it has, in seconds, and `counters` each running number. `settings` is
    what could set it apart from another image of the same slice and heartbeat. `malformed` names the tags that
    could not be read.
    """

    file: File
    index: int
    instance: str
    series: str
    number: int
    words: tuple[str, ...]
    shape: tuple[int, int]
    position: np.ndarray | None
    directions: np.ndarray | None
    location: float | None
    pixel_size: tuple[float, float] | None
    thickness: float
    clocks: dict[str, float]
    counters: dict[str, float]
    settings: dict[str, Any]
    slope: float
    intercept: float
    segment: int | None
    malformed: frozenset[str]

    @property
    def preparation(self) -> tuple[float | None, float | None]:
        return self.settings["flip angle"], self.settings["recovery time"] or None

    @property
    def affine(self) -> np.ndarray | None:
        """From (x, y, 0, 1) to millimetres in NIfTI's patient axes."""
        if self.position is None or self.directions is None or self.pixel_size is None:
            return None
        affine = np.eye(4)
        affine[:3, :2] = self.directions.T * self.pixel_size
        affine[:3, 2] = np.cross(*self.directions) * self.thickness
        affine[:3, 3] = self.position
        return LPS_TO_RAS @ affine if np.linalg.det(affine) else None  # anonymisers write zeros

    def require_sound(self) -> None:
        if needed := sorted(self.malformed & NEEDED_TAGS):
            raise InputError(f"{self.file}: its {needed[0]} is malformed")


@dataclass(eq=False)
class _Tags:
    """The data sets that describe one image, the most specific first."""

    scopes: list[pydicom.Dataset]
    malformed: set[str] = field(default_factory=set)

    def get(self, *keywords: str, parse: Callable[[Any], Any] = str) -> Any:
        """The first of these tags that is there and can be parsed."""
        for keyword in keywords:
            tag = keyword_dict[keyword]
            for scope in (scope for scope in self.scopes if tag in scope.keys()):  # noqa: SIM118  (much faster)
                try:
                    if (value := scope[tag].value) is not None and value != "":
                        return parse(value)
                except (ValueError, TypeError, IndexError, OverflowError, BytesLengthException):
                    self.malformed.add(keyword)
        return None

    def number(self, *keywords: str) -> float | None:
        return self.get(*keywords, parse=lambda value: float(_numbers(value)[0]))

    def array(self, keyword: str, *shape: int) -> np.ndarray | None:
        return self.get(keyword, parse=lambda value: _numbers(value).reshape(shape))


def read_frames(files: list[File], damaged: dict[str, InputError] | None = None) -> list[Frame]:
    """The grey magnitude images in these files, each once. Other files are passed over.

    A damaged file that still names its series matters only to that one, so its fault goes into `damaged`.
    """
    frames: dict[tuple[str, int], Frame] = {}
    for file in files:
        series = None
        try:
            with reading(file, "DICOM"):
                if (header := read_header(file)) is not None and header.get("Modality") != "SEG":
                    # A cut can fall inside the identifier, which is whole if another tag follows it.
                    series = header.get("SeriesInstanceUID") if "SeriesNumber" in header else None
                    for frame in frames_of(file, header):
                        frames.setdefault((frame.instance, frame.index), frame)
        except InputError as fault:
            if not series:
                raise
            if damaged is not None:
                damaged.setdefault(str(series), fault)
    return list(frames.values())


def frames_of(file: File, header: pydicom.Dataset) -> list[Frame]:
    if "Rows" not in header:
        if "MR Image" in getattr(header.file_meta.get("MediaStorageSOPClassUID"), "name", ""):
            raise InputError(f"{file}: is cut short, and has no image")
        return []
    if header.get("SamplesPerPixel", 1) != 1:
        return []
    tags = _Tags([header])
    count = int(tags.number("NumberOfFrames") or 1)
    if tags.malformed:
        raise InputError(f"{file}: its NumberOfFrames is malformed")
    check_shape(file, (header.Columns, header.Rows, count))
    shared = _macros(header.get("SharedFunctionalGroupsSequence"), 0)
    per_frame = header.get("PerFrameFunctionalGroupsSequence")
    frames = [_frame(file, k, _Tags([*_macros(per_frame, k), *shared, header])) for k in range(count)]
    return [frame for frame in frames if frame is not None]


def _macros(groups: Any, index: int) -> list[pydicom.Dataset]:
    """The standard functional groups of an enhanced file's frame, each a small data set."""
    if not groups:
        return []
    return [group[0] for group in groups[index] if group.VR == "SQ" and group.value and not group.is_private]


def _frame(file: File, index: int, tags: _Tags) -> Frame | None:
    kind = tags.get("FrameType", "ImageType", parse=lambda value: tuple(map(str, np.ravel(value)))) or ()
    if NOT_MAGNITUDE & {*kind[2:4], tags.get("ComplexImageComponent")}:
        return None
    parsers = {
        "TriggerTime": lambda value: _numbers(value)[0] / 1000,
        "AcquisitionDateTime": lambda value: _time_of_day(DT(value)),
        "FrameTime": lambda value: index * _numbers(value)[0] / 1000,
    }
    clocks = {
        name: tags.get(
            *keywords, parse=parsers.get(name, lambda value: _time_of_day(TM(str(value).replace(":", ""))))
        )
        for name, keywords in CLOCK_TAGS.items()
    }
    counters = {name: tags.number(name) for name in COUNTER_TAGS}
    position, spacing = tags.array("ImagePositionPatient", 3), tags.array("PixelSpacing", 2)
    series, description = str(tags.get("SeriesInstanceUID")), tags.get("SeriesDescription") or ""
    settings = {name: tags.number(*keywords) for name, keywords in DIMENSION_TAGS.items()} | {
        "image type": kind
    }
    return Frame(
        file=file,
        index=index,
        # Scripts often copy one identifier to every file, so a duplicate must match in all else too.
        instance=f"{tags.get('SOPInstanceUID') or file} {series} {clocks} {position} {counters} {settings}",
        series=series,
        number=int(tags.number("SeriesNumber") or 0),
        words=tuple(dict.fromkeys(word.lower() for word in KNOWN_WORDS.findall(description))),
        shape=(tags.get("Columns", parse=int), tags.get("Rows", parse=int)),
        position=position,
        directions=tags.array("ImageOrientationPatient", 2, 3),
        location=tags.number("SliceLocation"),
        pixel_size=None if spacing is None or spacing.min() <= 0 else (float(spacing[1]), float(spacing[0])),
        thickness=tags.number("SliceThickness") or 1.0,
        clocks={name: stamp for name, stamp in clocks.items() if stamp is not None},
        counters={name: count for name, count in counters.items() if count is not None},
        settings=settings,
        slope=tags.number("RescaleSlope") or 1.0,
        intercept=tags.number("RescaleIntercept") or 0.0,
        segment=tags.get("ReferencedSegmentNumber", parse=int),
        malformed=frozenset(tags.malformed),
    )


def _numbers(value: Any) -> np.ndarray:
    """DICOM parts values by backslashes, so a comma can only be some locale's decimal mark."""
    items = value if isinstance(value, MultiValue | list) else [value]
    numbers = np.array([float(str(item).replace(",", ".")) for item in items])
    if not np.isfinite(numbers).all():
        raise ValueError
    return numbers


def _time_of_day(stamp: Any) -> float:
    return stamp.hour * 3600 + stamp.minute * 60 + stamp.second + stamp.microsecond / 1e6
