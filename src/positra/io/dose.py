"""Reading dose distributions."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from positra.core.errors import InputError, UnitError, blame
from positra.core.typing import Array
from positra.core.volume import Volume
from positra.io.bids import read_sidecar
from positra.io.dicom import LPS, Header, frame_digest, read_object, read_pixels, reading, title
from positra.io.dicom_series import MAX_VOXELS, plane_axes
from positra.io.files import FilePath
from positra.io.volumes import is_nifti, load_volume

# How Positra marks a prescription, whose dose is uniform in each voxel. DICOM allows 64 characters.
PRESCRIPTION = "Research prescription, not a deliverable plan"


@dataclass(frozen=True)
class Dose:
    """A dose in Gy. `partial` says what it is if it is not the physical dose of a whole course."""

    volume: Volume
    is_prescription: bool = False
    partial: str | None = None


def load_dose(path: FilePath) -> Dose:
    """Read an RTDOSE, or a NIfTI image whose sidecar states `Units` as Gy or cGy."""
    path = Path(path)
    dose = _nifti_dose(path) if is_nifti(path) else _rt_dose(path)
    if not (dose.volume.data.min() >= 0 and np.isfinite(dose.volume.data.max())):
        raise InputError(f"{path}: some doses are negative or not numbers. Give a dose, not a difference of doses.")
    return dose


def _nifti_dose(path: Path) -> Dose:
    image, sidecar = load_volume(path), read_sidecar(path)
    if image.unit not in ("Gy", "cGy"):
        raise UnitError(f'{path}: its unit is {image.unit or "not stated"}. Give it a sidecar with "Units": "Gy".')
    data = image.data if image.unit == "Gy" else image.data / 100
    volume = Volume(data, image.affine, "Gy", "RTDOSE", image.frame_of_reference)
    return Dose(volume, sidecar is not None and sidecar.get("Description") == PRESCRIPTION)


def _rt_dose(path: Path) -> Dose:
    with reading(path):
        header = read_object(path, "RTDOSE")
        if (unit := header.text("DoseUnits")) != "GY":
            raise UnitError(f"{path}: {title('DoseUnits')} is {unit or 'missing'}. Export the absolute dose, in Gy.")
        if (header.number("NumberOfFrames") or 0) < 2:
            raise InputError(f"{path}: it holds no 3D dose grid. Export the dose as a volume.")
        if np.prod([header.numbers(name, 1) for name in ("NumberOfFrames", "Rows", "Columns")]) > MAX_VOXELS:
            raise InputError(f"{path}: the dose is over the limit of {MAX_VOXELS:,} voxels. Export a coarser grid.")
        if (scale := header.numbers("DoseGridScaling", 1)[0]) <= 0:
            raise UnitError(f"{path}: {title('DoseGridScaling')} is not positive. Export the dose again.")
        data, affine = _on_even_planes(header, np.multiply(read_pixels(header), scale, dtype=np.float32))
        kind, part = header.text("DoseType"), header.text("DoseSummationType")
        # FRACTION means all the sessions of a fraction group.
        partial = (
            kind
            if kind in ("EFFECTIVE", "ERROR")
            else None
            if "PLAN" in part or part == "FRACTION"
            else part or "unstated"
        )
        with blame(path):
            volume = Volume(data.T, affine, "Gy", "RTDOSE", frame_digest(header.text("FrameOfReferenceUID")))
        return Dose(volume, header.text("DoseComment") == PRESCRIPTION, partial)


def _on_even_planes(header: Header, planes: Array) -> tuple[Array, Array]:
    """The planes, interpolated to their smallest spacing if that varies, and their affine."""
    axes, origin = plane_axes(header.path, [header]), header.numbers("ImagePositionPatient", 3) * LPS
    offsets = header.numbers("GridFrameOffsetVector", len(planes))
    gaps = np.diff(offsets)
    # Offsets start from zero, or for axial planes from the first one's z.
    absolute = abs(offsets[0] - origin[2]) < 0.01 and axes[2, 2] > 0.9999
    if not (abs(offsets[0]) < 0.01 or absolute) or not (gaps * gaps[0] > 0).all() or np.abs(gaps).min() < 0.01:
        raise InputError(f"{header.path}: {title('GridFrameOffsetVector')} does not place its planes. Export it again.")
    depths = np.abs(offsets - offsets[0])
    if np.ptp(gaps) > 0.02:
        count = round(depths[-1] / np.abs(gaps).min()) + 1
        if count * planes[0].size > MAX_VOXELS:
            raise InputError(f"{header.path}: its planes are too unevenly spaced. Export it on a regular grid.")
        place = np.interp(np.linspace(0, depths[-1], count), depths, np.arange(len(planes)))
        below = np.minimum(place.astype(int), len(planes) - 2)
        share = (place - below).astype(np.float32)[:, None, None]
        planes = planes[below] * (1 - share) + planes[below + 1] * share
    step = axes[:, 2] * (offsets[-1] - offsets[0]) / (len(planes) - 1)
    return planes, np.vstack([np.column_stack([axes[:, :2], step, origin]), [0, 0, 0, 1]])
