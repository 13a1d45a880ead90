"""Static images and their lesions, from NIfTI or DICOM."""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from positra.core.curves import find_name
from positra.core.errors import InputError, InputWarning, MaskError, UnitError, blame
from positra.core.typing import Array
from positra.core.units import standard_unit
from positra.core.volume import Box, Regions, Volume
from positra.image.grids import box_affine, moved_patch, share_within, trimmed, within
from positra.image.outlines import Outline, Structure
from positra.io.bids import read_sidecar
from positra.io.files import FilePath
from positra.io.masks import every_label, label_names, whole_numbers
from positra.io.nifti import affine_mm, is_image, open_image, read_frames, read_volume
from positra.uptake.suv import NORMALIZATIONS, SUV_UNITS, Normalization

MAX_VOXELS = 1_000_000_000
MAX_LESIONS = 10_000
FRAME_KEY = "FrameOfReferenceDigest"
Names = Sequence[int | str] | None


def is_nifti(path: Path) -> bool:
    """Whether nibabel should read `path`. DICOM files have any name or none."""
    return not path.is_dir() and path.name.lower().endswith((".nii", ".nii.gz", ".mgz", ".mgh", ".hdr", ".img"))


def load_volume(path: FilePath, *, modality: str | None = None) -> Volume:
    """Read a 3D image.

    Parameters
    ----------
    path : path
        A NIfTI image, whose JSON sidecar may state `Units`; or a folder with one DICOM series of PET, CT or MR.
    modality : str, optional
        The series to take from a folder that holds other modalities too, such as "PT".

    Returns
    -------
    Volume
        PET from DICOM is in body-weight SUV, and CT in HU. Activity from NIfTI is in Bq/mL.
    """
    path = Path(path)
    return _nifti_volume(path) if is_nifti(path) else _dicom_volume(path, modality)


def load_suv(path: FilePath, *, normalization: Normalization = "bw", **given: Any) -> Volume:
    """Read a static DICOM PET series as any kind of SUV.

    Parameters
    ----------
    path : path
    normalization : str
        "bw", "lbm", "lbm-james", "lbm-james120", "ibw" or "bsa".
    **given
        Any of `weight_kg`, `height_m`, `sex`, `dose_mbq`, `uptake_min`, `radionuclide` and `bqml_per_unit`, to
        replace the header's values.
    """
    return _dicom_volume(Path(path), "PT", normalization, **given)


def load_uptake(path: FilePath, *, unit: str | None = None) -> Volume:
    """Read PET or a map made from it. `unit` stands in where nothing states one."""
    volume = load_volume(path, modality="PT")
    if volume.modality in ("CT", "MR", "RTDOSE") or volume.unit == "HU":
        raise InputError(f"{path}: this is {volume.modality or 'CT'}, by its sidecar. Give the PET image.")
    return in_unit(path, volume, unit)


def in_unit(path: FilePath, volume: Volume, unit: str | None) -> Volume:
    """The image of `path` with the unit that the user gave, which must not contradict one that it states."""
    if unit is None:
        return volume
    unit, factor = _known_unit(unit)
    if volume.unit not in (None, unit):
        raise UnitError(f"{path}: its values are in {volume.unit}, not {unit}. Leave out --unit.")
    return (
        volume if volume.unit else replace(volume, data=volume.data * factor if factor != 1 else volume.data, unit=unit)
    )


def sidecar_fields(volume: Volume) -> dict[str, str]:
    """What a sidecar must hold for `load_volume` to know as much as `volume` does."""
    fields = {"Units": volume.unit, "Modality": volume.modality, FRAME_KEY: volume.frame_of_reference}
    return {key: value for key, value in fields.items() if value}


def _known_unit(text: str) -> tuple[str, float]:
    try:
        return standard_unit(text)
    except UnitError:
        spellings = {unit.casefold(): unit for unit in (*SUV_UNITS, "HU", "Gy")} | {"hounsfield": "HU", "sul": "SUVlbm"}
        return spellings.get(text.casefold().removesuffix(" units"), text), 1.0


def _nifti_volume(path: Path) -> Volume:
    image = open_image(path)
    if math.prod(image.shape[3:]) > 1:
        raise InputError(f"{path}: it holds {image.shape[3]} volumes. Give one frame, their mean or a kinetic map.")
    _check_size(path, image.shape)
    precision = np.result_type(image.get_data_dtype(), np.float32)
    if is_image(path) and precision == np.float32:  # three times as fast, and without a second copy
        data, affine = read_frames(path, image, np.ones(1))[..., 0], affine_mm(image)
    else:
        data, affine = read_volume(path)
        data = data.astype(precision, copy=False)
    unit, modality, frame = (_stated(path, *keys) for keys in (("Units", "Unit"), ("Modality",), (FRAME_KEY,)))
    if unit is not None:
        unit, factor = _known_unit(unit)
        data = data * factor if factor != 1 else data
    with blame(path):
        return Volume(data, affine, unit, "PT" if modality == "PET" else modality, frame)


def _stated(path: Path, *keys: str) -> str | None:
    sidecar = read_sidecar(path)
    value = sidecar.get(*keys) if sidecar else None
    return None if value is None else str(value).strip()


def _check_size(path: Path, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"{path}: an image of shape {shape} is over the limit of {MAX_VOXELS:,} voxels. Crop it.")


def _dicom_volume(path: Path, modality: str | None, normalization: Normalization = "bw", **given: Any) -> Volume:
    from positra.io.dicom import reading
    from positra.io.dicom_pet import SUVInputs, conversion_to_suv
    from positra.io.dicom_series import open_series

    inputs = SUVInputs(**given)
    with reading(path):
        series = open_series(path, modality=modality)
        if series.shape[3] > 1:
            raise InputError(f"{path}: the series holds {series.shape[3]} frames. Give a static series.")
        factors: Array | float = 1.0
        if series.modality == "PT":
            try:
                factors = conversion_to_suv(series, normalization, inputs).factors
            except InputError as error:
                hint = " That is an option of positra suv, whose output can be given here." * (" --" in str(error))
                raise type(error)(f"{error}{hint}") from None
        in_hu = series.modality == "CT" and series.planes[0].text("RescaleType") in ("", "HU")
        unit = NORMALIZATIONS[normalization][0] if series.modality == "PT" else "HU" if in_hu else None
        return Volume(series.read(factors)[..., 0], series.affine, unit, series.modality, series.frame_of_reference)


def load_lesions(path: FilePath, volume: Volume, *, names: Names = None) -> Regions:
    """Read regions onto the grid of `volume`. A voxel belongs to a region if its centre does.

    Parameters
    ----------
    path : path
        A NIfTI mask or label image on any grid, an RTSTRUCT or a SEG. Each label, structure or segment is a lesion.
    volume : Volume
    names : sequence of str or int, optional
        Those to take, by name or number. The default is all.

    Returns
    -------
    Regions
        A mapping from name to boolean image, which makes each image when it is asked for. Labels are named by
        the ``.tsv`` beside their image, or else by their number.
    """
    return on_grid(load_structures(path, volume, names=names), volume, Path(path), required=names is not None)


def load_structures(path: FilePath, volume: Volume, *, names: Names = None) -> dict[str, Structure]:
    """Read regions as their file holds them, checked to be in the frame of reference of `volume`."""
    path = Path(path)
    choose, check = partial(_chosen, path, names), partial(check_frame, path, volume)
    if is_nifti(path):
        check(_stated(path, FRAME_KEY))
        return dict(_labels(path, names))
    from positra.io.dicom import frame_digest, read_object, reading
    from positra.io.dicom_structures import read_outlines, read_segments

    with reading(path):
        header = read_object(path, "RTSTRUCT", "SEG")
        if header.text("Modality") == "RTSTRUCT":
            return dict(read_outlines(header, volume, choose, check))
        check(frame_digest(header.text("FrameOfReferenceUID")))
        return dict(read_segments(header, choose))


def check_frame(path: Path, volume: Volume, frame_of_reference: str | None) -> None:
    """Refuse a file whose frame of reference is known to differ from that of `volume`."""
    if frame_of_reference and volume.frame_of_reference and frame_of_reference != volume.frame_of_reference:
        raise MaskError(
            f"{path}: it is in another frame of reference than the image, so their coordinates do not match. "
            "Give the file that belongs to this scan, or register it to the scan and export it again."
        )


def on_grid(
    structures: dict[str, Structure], volume: Volume, path: Path, *, required: bool = True, whole: bool = False
) -> Regions:
    """The structures of the file `path` as voxels.

    Unless all are `required`, those that cover no voxel are left out. Unless they must be `whole`, those that reach
    beyond the image are cut off.
    """
    patches, lost, cut = {}, [], []
    for name, structure in structures.items():
        if isinstance(structure, Outline):
            patch = structure.on_grid(volume.shape, volume.affine)
            share = within(structure.points_mm(), volume.shape, volume.affine).mean()
        else:
            patch = moved_patch(structure.data, structure.affine, volume.shape, volume.affine)
            share = share_within(structure, volume.shape, volume.affine)
        if patch is None:
            lost.append(name)
            continue
        patches[name] = patch
        if share < 0.98:
            cut.append(name)
    if lost and (required or not patches):
        raise MaskError(
            f"{path}: the region {lost[0]!r} does not overlap the image: it is empty, lies outside it or covers no "
            "voxel's centre. Check that it belongs to this scan and is registered to it."
        )
    if cut and whole:
        raise MaskError(f"{path}: the region {cut[0]!r} reaches beyond the image. Give an image that covers all of it.")
    for affected, what in ((lost, "cover no voxel and are left out"), (cut, "reach beyond the image and are cut off")):
        if affected:
            message = f"{path}: {len(affected)} regions, such as {affected[0]!r}, {what}."
            warnings.warn(message, InputWarning, stacklevel=3)
    return Regions(volume.shape, patches)


def _chosen(path: Path, wanted: Names, names: dict[int, str]) -> dict[int, str]:
    """The wanted regions' names by number. A name that several regions share gets their numbers added."""
    counts = Counter(names.values())
    names = {n: str(n) if not name else name if counts[name] == 1 else f"{name} ({n})" for n, name in names.items()}
    if wanted is None:
        if len(names) > MAX_LESIONS:
            raise MaskError(f"{path}: its {len(names):,} regions are over the limit of {MAX_LESIONS:,}. Pick some.")
        return names
    chosen = {}
    for text in (str(item).strip() for item in ([wanted] if isinstance(wanted, str | int) else wanted)):
        by_number = text.isdecimal() and text not in names.values() and int(text) in names
        with blame(path):
            number = int(text) if by_number else list(names)[find_name(text, list(names.values()))]
        chosen[number] = names[number]
    return chosen


def _labels(path: Path, wanted: Names) -> dict[str, Volume]:
    _check_size(path, open_image(path).shape)
    values, affine = read_volume(path)
    if (patch := trimmed(values > 0.5)) is None:
        raise MaskError(f"{path}: the mask is empty. Give an image with at least one voxel above zero.")
    with blame(path):
        affine, values = Volume(patch.inside, box_affine(affine, patch.box)).affine, values[patch.box]
    if np.nanmax(values) <= 1.001:
        labels = patch.inside.view(np.uint8)
    else:
        labels = whole_numbers(values, path)
        # Labels that a table names are not probabilities, however many they are.
        if wanted is None and not label_names(path):
            every_label(labels, path)
    boxes, names = _boxes(labels), label_names(path)
    chosen = _chosen(path, wanted, {number: names.get(number, "") for number in boxes})
    return {name: Volume(labels[boxes[n]] == n, box_affine(affine, boxes[n])) for n, name in chosen.items()}


def _boxes(labels: Array) -> dict[int, Box]:
    """The bounding box of each label, from one pass over the image."""
    voxels = np.array(np.unravel_index(np.flatnonzero(labels.T != 0), labels.shape, order="F"))
    values = labels[tuple(voxels)]
    order = np.argsort(values, kind="stable")
    numbers, starts = np.unique(values[order], return_index=True)
    low, high = (extreme.reduceat(voxels[:, order], starts, axis=1).T.tolist() for extreme in (np.minimum, np.maximum))
    return {
        int(number): tuple(slice(a, b + 1) for a, b in zip(first, last, strict=True))
        for number, first, last in zip(numbers, low, high, strict=True)
    }
