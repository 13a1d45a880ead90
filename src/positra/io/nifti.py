"""Image files."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from positra.core.errors import InputError
from positra.core.typing import Array
from positra.io.files import FilePath, existing

MAX_VALUES = 4_000_000_000
_MM = {"meter": 1e3, "micron": 1e-3}
_UNZIPPING: tuple[Any, ...] = (zlib.error, isal_zlib.error)


def is_image(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def open_image(path: FilePath) -> Any:
    """A nibabel image whose header is checked and whose voxels are not yet read."""
    path = existing(path)
    with _reading(path):
        image: Any = nib.load(path)
    shape = getattr(image, "shape", ())
    if len(shape) < 3 or min(shape) < 1 or math.prod(shape[4:]) > 1 or image.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path}: the image has shape {shape}. Give a 3D or 4D image of real numbers.")
    if math.prod(shape) > MAX_VALUES:
        raise InputError(f"{path}: an image of shape {shape} is over the limit of {MAX_VALUES:,} values. Crop it.")
    return image


def affine_mm(image: Any) -> Array:
    """An image's affine in millimetres, whichever unit its header uses."""
    unit = image.header.get_xyzt_units()[0] if isinstance(image, nib.Nifti1Pair) else "mm"
    return np.diag([*[_MM.get(unit, 1.0)] * 3, 1.0]) @ image.affine


def read_volume(path: FilePath) -> tuple[Array, Array]:
    """The voxels and affine of a 3D image in any format that nibabel reads."""
    image = open_image(path)
    if math.prod(image.shape[3:]) > 1:
        raise InputError(f"{path}: the image holds {image.shape[3]} volumes. Give a 3D mask or segmentation.")
    with _reading(Path(path)):
        return np.asarray(image.dataobj).reshape(image.shape[:3]), affine_mm(image)


def read_frames(path: Path, image: Any, factors: Array) -> Array:
    """A NIfTI image as float32, each frame times its factor. Holds one frame beyond the result."""
    data = np.empty((*image.shape[:3], len(factors)), np.float32, order="F")
    proxy = image.dataobj
    stored = np.empty(image.shape[:3], proxy.dtype, order="F")
    with _reading(path), _stream(path) as stream:
        stream.seek(proxy.offset)
        for f, factor in enumerate(factors):
            if stream.readinto(stored.T.data.cast("B")) != stored.nbytes:
                raise EOFError(f"it ends within frame {f + 1} of {len(factors)}")
            np.multiply(stored, np.float32(proxy.slope * factor), out=data[..., f], casting="same_kind")
            if proxy.inter:
                data[..., f] += np.float32(proxy.inter * factor)
        stream.read(1)  # reaches the checksum of a compressed file
    return data


def write_image(stream: BinaryIO, data: Array, affine: Array) -> None:
    """Write a compressed NIfTI image with a fresh header, so that no text from an input carries over."""
    image = nib.Nifti1Image(data, affine)
    image.header.set_xyzt_units("mm")
    with igzip.IGzipFile(filename="", mode="wb", compresslevel=1, fileobj=stream, mtime=0) as packed:
        image.to_stream(packed)


def _stream(path: Path) -> Any:
    return igzip.open(path, "rb") if path.suffix.lower() == ".gz" else path.open("rb")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise
    except (EOFError, OSError, ValueError, ImageFileError, HeaderDataError, *_UNZIPPING) as error:
        cause = str(error).splitlines()[0].rstrip(".") if str(error) else type(error).__name__
        raise InputError(
            f"{path}: the image is truncated, damaged or not an image ({cause}). Copy or convert it again."
        ) from None
