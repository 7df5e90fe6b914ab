"""A pydicom plugin for 12-bit JPEG. The only one that pydicom ships needs a library under the GPL."""

from typing import Any


def is_available(syntax: str) -> bool:
    return True


def decode_frame(encoded: bytes, runner: Any) -> bytes:
    from imagecodecs import jpeg8_decode

    return jpeg8_decode(encoded).astype(runner.pixel_dtype).tobytes()
