"""Regions in RTSTRUCT and SEG files."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from positra.core.errors import MaskError, blame
from positra.core.typing import Array
from positra.core.volume import Volume
from positra.image.grids import box_affine, trimmed
from positra.image.outlines import SAME_PLANE_MM, Outline
from positra.io.dicom import LPS, Header, frame_digest, read_pixels
from positra.io.dicom_series import MAX_VOXELS, plane_axes

# Takes the names of a file's regions by number, and returns those that are wanted.
Chooser = Callable[[dict[int, str]], dict[int, str]]
_THICKEST_SLICE_MM = 10.0


def frame_uid(header: Header) -> str:
    """The frame of reference of a DICOM object; empty if a structure set has several."""
    uids = {roi.text("ReferencedFrameOfReferenceUID") for roi in header.items("StructureSetROISequence")}
    return header.text("FrameOfReferenceUID") if not uids else uids.pop() if len(uids) == 1 else ""


def read_outlines(header: Header, volume: Volume, choose: Chooser, check: Callable[..., None]) -> dict[str, Outline]:
    """The structures of an RTSTRUCT that have closed contours. `check` is given each one's frame of reference."""
    rois = {int(roi.numbers("ROINumber", 1)[0]): roi for roi in header.items("StructureSetROISequence")}
    contours = defaultdict(list)
    for roi in header.items("ROIContourSequence"):
        for contour in roi.items("ContourSequence"):
            if contour.text("ContourGeometricType").startswith("CLOSED"):
                contours[int(roi.numbers("ReferencedROINumber", 1)[0])].append(contour)
    if not contours.keys() & rois.keys():
        raise MaskError(f"{header.path}: no structure in it has closed contours. Export the structure set again.")
    outlines = {}
    for number, name in choose({n: roi.text("ROIName") for n, roi in rois.items() if n in contours}).items():
        check(frame_digest(rois[number].text("ReferencedFrameOfReferenceUID")))
        points = [contour.numbers("ContourData").reshape(-1, 3) * LPS for contour in contours[number]]
        with blame(f"{header.path}, structure {name!r}"):
            if not (polygons := [polygon for polygon in points if len(polygon) >= 3]):
                raise MaskError("its contours are points or lines. Pick a structure that has a volume.")
            outline = Outline.from_contours(polygons)
        others = [[_first_point(contour) for contour in roi] for roi in contours.values()]
        outlines[name] = replace(outline, thickness_mm=_thickness(outline, others, volume))
    return outlines


def _first_point(contour: Header) -> Array:
    return np.array(contour.text("ContourData").split("\\", 3)[:3], float) * LPS


def _thickness(outline: Outline, structures: Sequence[Sequence[Array]], volume: Volume) -> Array | float:
    """The spacing of the slices that a structure was drawn on, which an RTSTRUCT does not state.

    It is the usual gap between its planes, or for one or two planes that of the whole set. Contours that lie on
    the image's own slices take the spacing of those, unless the whole set skips slices.
    """

    def gaps(levels: Array) -> Array:
        steps = np.diff(np.sort(levels))
        return steps[(steps > SAME_PLANE_MM) & (steps <= _THICKEST_SLICE_MM + SAME_PLANE_MM)]

    normal = outline.basis[2]
    own, every = gaps(outline.levels), np.concatenate([gaps(np.array(points) @ normal) for points in structures])
    slice_mm = float(np.abs(normal @ volume.affine[:3, :3]).max())
    places = (outline.levels - normal @ volume.affine[:3, 3]) / slice_mm
    on_slices = np.abs(places - np.rint(places)).max() < 0.05
    if not len(every) or (on_slices and (len(every) < 2 or every.min() < 1.05 * slice_mm)):
        if volume.modality != "RTDOSE":
            return slice_mm
        usual = slice_mm
    else:
        usual = float(np.quantile(own if len(own) >= 2 else every, 0.25, method="lower"))
    return np.maximum(usual, _even_spacing(outline.levels, np.sort(np.concatenate(structures) @ normal)))


def _even_spacing(levels: Array, drawn: Array) -> Array:
    """For a CT whose spacing varies: the step at each of three or more evenly spaced planes, and otherwise zero.

    A gap in which anything is `drawn` holds a slice, and so does not count.
    """
    gaps = np.diff(levels)
    empty = np.searchsorted(drawn, levels[:-1] + SAME_PLANE_MM) >= np.searchsorted(drawn, levels[1:] - SAME_PLANE_MM)
    gaps = np.where(empty & (gaps <= _THICKEST_SLICE_MM + SAME_PLANE_MM), gaps, np.nan)
    spacing = np.zeros(len(levels))
    for i in np.flatnonzero(np.abs(np.diff(gaps)) < 0.11):  # positions are often rounded to 0.1 mm
        spacing[i : i + 3] = np.maximum(spacing[i : i + 3], gaps[i : i + 2].mean())
    return spacing


def read_segments(header: Header, choose: Chooser) -> dict[str, Volume]:
    """The segments of a SEG, each as a boolean image on a box of the file's own grid."""
    names = {int(s.numbers("SegmentNumber", 1)[0]): s.text("SegmentLabel") for s in header.items("SegmentSequence")}
    planes, kind = header.frames(), header.text("SegmentationType")
    axes = plane_axes(header.path, planes)
    positions = np.array([plane.numbers("ImagePositionPatient", 3) for plane in planes]) * LPS
    slices, affine = _segment_grid(header, planes[0], axes, positions)
    size = header.numbers("Rows", 1)[0] * header.numbers("Columns", 1)[0]
    if size * max(len(planes), slices.max() + 1) > 2 * MAX_VOXELS:
        raise MaskError(f"{header.path}: it is over the limit of {2 * MAX_VOXELS:,} voxels. Export fewer segments.")
    stored = read_pixels(header)
    half = header.numbers("MaximumFractionalValue", 1)[0] / 2 if kind == "FRACTIONAL" else 0
    owners = np.array([plane.number("ReferencedSegmentNumber") or 0 for plane in planes])
    segments = {}
    for number, name in choose({n: name for n, name in names.items() if n}).items():
        frames = np.flatnonzero((owners == number) | (kind == "LABELMAP"))
        low, high = (slices[frames].min(), slices[frames].max()) if len(frames) else (0, 0)
        inside = np.zeros((high - low + 1, *stored.shape[1:]), bool)
        for frame in frames:
            inside[slices[frame] - low] |= stored[frame] == number if kind == "LABELMAP" else stored[frame] > half
        box = (slice(0, inside.shape[2]), slice(0, inside.shape[1]), slice(low, high + 1))
        patch = trimmed(inside.T, box)
        segments[name] = Volume(patch.inside, box_affine(affine, patch.box)) if patch else Volume(inside.T, affine)
    return segments


def _segment_grid(header: Header, first: Header, axes: Array, positions: Array) -> tuple[Array, Array]:
    """Each frame's slice, and the affine. Empty frames are left out of a SEG, so gaps are no fault."""
    heights = positions @ axes[:, 2]
    gaps = np.diff(np.sort(heights))
    gaps = gaps[gaps > 0.01]
    spacing = abs(first.number("SpacingBetweenSlices") or first.number("SliceThickness") or 0)
    if len(gaps) and (not spacing or np.abs(gaps / spacing - np.maximum(np.rint(gaps / spacing), 1)).max() > 0.1):
        spacing = gaps.min()
    if not spacing:
        raise MaskError(f"{header.path}: it states no slice spacing. Export the segmentation again.")
    origin, last = positions[heights.argmin()], positions[heights.argmax()]
    count = np.rint(gaps / spacing).sum()
    step = (last - origin) / count if count else axes[:, 2] * spacing
    slices = np.rint((heights - heights.min()) / (step @ axes[:, 2])).astype(int)
    if np.abs(positions - origin - slices[:, None] * step).max() > 0.1 * spacing:
        raise MaskError(f"{header.path}: its frames are not on a regular grid. Export it on the image's slices.")
    return slices, np.vstack([np.column_stack([axes[:, :2], step, origin]), [0, 0, 0, 1]])
