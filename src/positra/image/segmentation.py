"""Finding the lesions of a PET image and measuring them."""

from __future__ import annotations

import warnings
from bisect import insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy import ndimage

from positra.core.errors import FitWarning, InputError, MaskError, UnitError
from positra.core.typing import Array, Mask
from positra.core.volume import Box, Patch, Regions, Volume
from positra.image.delineation import (
    NEIGHBOURS,
    PLATEAU,
    SHELL_MM,
    Site,
    adaptive_threshold,
    fuzzy_region,
    grown_region,
)
from positra.image.grids import box_affine, box_shape, cropped, transform, trimmed, widen, within
from positra.image.smoothing import bounding_box

Method = Literal["fixed", "percent", "adaptive", "growing", "fuzzy", "joint"]
MAX_FOCI = 2000
DEFAULT_SUV = 4.0
DEFAULT_PERCENT = {"percent": 41.0, "adaptive": 45.0}
_CLICK_MM = 10.0
_FLOOD = 10  # times the volume of the adaptive contour


@dataclass(frozen=True, kw_only=True)
class Lesion:
    """One lesion. Uptake is in the image's unit, and `peak_mm` is the RAS+ place of its highest voxel.

    `threshold` and `background` are NaN where the method has none. `method` is the one that drew it.
    """

    patch: Patch
    volume_ml: float
    maximum: float
    mean: float
    peak_mm: Array
    threshold: float
    background: float
    method: str
    at_edge: bool

    @property
    def total(self) -> float:
        """Mean uptake times volume: for FDG in SUV, the total lesion glycolysis in grams."""
        return self.mean * self.volume_ml


@dataclass(frozen=True)
class Segmentation:
    """Lesions by number, from the hottest down. `level` is the uptake at which foci were looked for, or NaN."""

    lesions: dict[int, Lesion]
    shape: tuple[int, ...]
    level: float

    @property
    def total_volume_ml(self) -> float:
        return float(sum(lesion.volume_ml for lesion in self.lesions.values()))

    @property
    def widest_mm(self) -> float:
        """The greatest distance between two lesions' highest voxels."""
        peaks = np.array([lesion.peak_mm for lesion in self.lesions.values()])
        return float(max((np.linalg.norm(peaks - peak, axis=1).max() for peak in peaks), default=np.nan))

    def labels(self) -> Array:
        """An image of each voxel's lesion number."""
        labels = np.zeros(self.shape, np.int16, order="F")
        for number, lesion in self.lesions.items():
            labels[lesion.patch.box][lesion.patch.inside] = number
        return labels

    def chosen(self, *, keep: Sequence[int] = (), drop: Sequence[int] = ()) -> Segmentation:
        """The lesions in `keep` (by default all) less those in `drop`. They keep their numbers."""
        if unknown := {*keep, *drop} - self.lesions.keys():
            raise InputError(f"there is no lesion {min(unknown)} of {len(self.lesions)}. Check --keep and --drop.")
        numbers = {*(keep or self.lesions)} - {*drop}
        return replace(self, lesions={n: lesion for n, lesion in self.lesions.items() if n in numbers})


class _Recipe(NamedTuple):
    method: str
    level: float
    fraction: float
    anatomy: Volume | None


class _Contour(NamedTuple):
    region: Mask
    threshold: float
    background: float
    method: str


def segment_lesions(
    pet: Volume,
    *,
    method: Method = "growing",
    suv: float | None = None,
    percent: float | None = None,
    at_mm: Sequence[Sequence[float]] = (),
    rough: Mask | Regions | None = None,
    exclude: Mask | None = None,
    anatomy: Volume | None = None,
    min_ml: float = 0.5,
    fill_holes: bool = False,
) -> Segmentation:
    """Find and outline lesions.

    Parameters
    ----------
    pet : Volume
    method : str
        Region "growing", "fixed" SUV, "percent" of each lesion's maximum, background-"adaptive" threshold,
        "fuzzy" clustering, or that "joint" with `anatomy`.
    suv : float, optional
        The threshold of "fixed", and for the others the level at which foci are looked for. The default is 4 for
        body-weight SUV. In another unit, foci are looked for at 41% of the image's maximum.
    percent : float, optional
        Of the maximum for "percent" (41), or of the way from background to plateau for "adaptive" (45).
    at_mm : sequence of points, optional
        RAS+ points within 10 mm of the lesions to take, in place of a search.
    rough : boolean image or Regions, optional
        Regions that each hold one lesion and bound it, in place of a search.
    exclude : boolean image, optional
        Voxels that belong to no lesion, such as the brain or the bladder.
    anatomy : Volume, optional
        CT or MR in the same space, on any grid.
    min_ml : float
        A search leaves out smaller lesions.
    fill_holes : bool
        Add enclosed cold voxels, such as a necrotic centre.

    Notes
    -----
    A search cannot tell tumour from physiological uptake. Review its result.
    """
    searching = rough is None and not len(at_mm)
    _check(pet, method, suv, percent, anatomy, min_ml, searching=searching)
    if rough is not None and len(at_mm):
        raise InputError("both points and rough regions say where the lesions are. Give --at or --mask.")
    usable = np.isfinite(pet.data)
    if exclude is not None:
        usable &= ~pet.region(exclude, "region to exclude")
    image = replace(pet, data=pet.data if usable.all() else np.where(usable, pet.data, np.float32(-np.inf)))
    if not image.data.max() > 0:
        raise InputError("no voxel to search is above zero. Check the image and --exclude.")
    level = suv or (DEFAULT_SUV if pet.unit == "SUV" else 0.41 * float(image.data.max()))
    if searching:
        cores = _foci(image, level)
    else:
        cores = _rough_cores(image, rough) if rough is not None else _cores_at(image, np.array(at_mm, float))
    fraction = (percent or DEFAULT_PERCENT.get(method, np.nan)) / 100
    foci = _Foci(image, _Recipe(method, level, fraction, anatomy), cores, searching, bounded=rough is not None)
    lesions, faint = [], 0
    for core in foci.hottest_first():
        box, contour = foci.outline(core)
        region = ndimage.binary_fill_holes(contour.region) & usable[box] if fill_holes else contour.region
        if (patch := trimmed(region & ~foci.claimed[box], box)) is None:
            faint += 1
            continue
        foci.claimed[patch.box] |= patch.inside
        lesions.append(_measured(pet, patch, contour))
    kept = sorted((x for x in lesions if x.volume_ml >= min_ml or not searching), key=lambda x: -x.maximum)
    _report(faint, len(lesions) - len(kept), kept, method, min_ml)
    return Segmentation(dict(enumerate(kept, 1)), pet.shape, level if searching else np.nan)


def _check(
    pet: Volume,
    method: str,
    suv: float | None,
    percent: float | None,
    anatomy: Volume | None,
    min_ml: float,
    *,
    searching: bool,
) -> None:
    if method not in get_args(Method):
        raise InputError(f"{method!r} is not a method. Use one of {', '.join(get_args(Method))}.")
    if (method == "joint") != (anatomy is not None):
        raise InputError("the method joint needs CT or MR, and no other uses it. Give --method joint with --anatomy.")
    if percent is not None and (method not in ("percent", "adaptive") or not 1 <= percent < 100):
        raise InputError(f"--percent is {percent:g}. Give 1 to 99, with the method percent or adaptive.")
    if not 0 <= min_ml < np.inf or (suv is not None and not 0 < suv < np.inf):
        raise InputError("--suv or --min-ml is not a positive number. Give one.")
    if suv is not None and method != "fixed" and not searching:
        raise InputError("--suv has no effect on this method once the lesions are named. Add --method fixed.")
    if (suv is not None or method == "fixed") and not (pet.unit or "").startswith("SUV"):
        raise UnitError(
            f"a threshold in SUV cannot be applied, since the unit is {pet.unit or 'not stated'}. Convert the series "
            "with positra suv, or give --unit SUV for an image that is in SUV."
        )
    if method == "fixed" and suv is None and pet.unit != "SUV":
        raise UnitError(f"the default threshold is for body-weight SUV, not {pet.unit}. Give one with --suv.")


def _foci(image: Volume, level: float) -> list[Patch]:
    """The connected parts at or above `level`."""
    if (hot := trimmed(image.data >= level)) is None:
        return []
    return _parts(hot, level)


def _parts(hot: Patch, level: float) -> list[Patch]:
    parts, count = ndimage.label(hot.inside, NEIGHBOURS)
    if count > MAX_FOCI:
        raise InputError(
            f"{count:,} foci reach {level:.3g}, which is over the limit of {MAX_FOCI:,}. "
            "Raise --suv above the noise, or name the lesions with --at or --mask."
        )
    return [
        Patch(_inside(hot.box, box), parts[box] == number) for number, box in enumerate(ndimage.find_objects(parts), 1)
    ]


def _inside(outer: Box, inner: Box, sign: int = 1) -> Box:
    """A box of `outer` as a box of the grid; or, with a negative sign, the reverse."""
    return tuple(slice(b.start + sign * a.start, b.stop + sign * a.start) for a, b in zip(outer, inner, strict=True))


def _rough_cores(image: Volume, rough: Mask | Regions) -> list[Patch]:
    if isinstance(rough, Regions) and rough.shape != image.shape:
        raise MaskError(f"the regions have shape {rough.shape}. Give regions of shape {image.shape}.")
    patches = rough.patches.values() if isinstance(rough, Regions) else [trimmed(image.region(rough))]
    cores = [trimmed(inside & (image.data[box] > 0), box) for box, inside in filter(None, patches)]
    if None in cores:
        raise MaskError("a rough region has no uptake outside what is excluded. Check --mask and --exclude.")
    return list(filter(None, cores))


def _cores_at(image: Volume, points_mm: Array) -> list[Patch]:
    """For each point, the highest voxel near it, followed uphill to its summit. Points may share a summit."""
    if points_mm.ndim != 2 or points_mm.shape[1] != 3:
        raise InputError(f"the points have shape {points_mm.shape}. Give a list of x, y, z in mm.")
    summits = {}
    for point in points_mm:
        where = ",".join(f"{x:g}" for x in point)
        if not within(point, image.shape, image.affine):
            raise MaskError(f"the point {where} is outside the image. Give RAS+ millimetres: DICOM's x and y negated.")
        voxel = np.clip(np.rint(transform(np.linalg.inv(image.affine), point)), 0, np.array(image.shape) - 1)
        reach, top = np.maximum(_CLICK_MM // image.voxel_mm, 1), -np.inf
        while True:
            box = widen(tuple(slice(i, i + 1) for i in voxel.astype(int)), reach, image.shape)
            if (values := image.data[box]).max() <= top:
                break
            voxel = np.add(np.unravel_index(values.argmax(), values.shape), [part.start for part in box])
            reach, top = np.ones(3), values.max()
        if top <= 0:
            raise MaskError(f"there is no uptake near the point {where}. Check it, and --exclude.")
        summits[tuple(voxel.tolist())] = Patch(tuple(slice(i, i + 1) for i in voxel.tolist()), np.ones((1, 1, 1), bool))
    return list(summits.values())


class _Foci:
    """Draws lesions one after another.

    Foci that a search found may be parts of one mass, so each yields to the hotter ones already `claimed`.
    Lesions that the user named are distinct, and meet at the valley. If `bounded`, each stays within its core.
    """

    def __init__(self, image: Volume, recipe: _Recipe, cores: list[Patch], searching: bool, *, bounded: bool) -> None:
        self.image, self.recipe, self.searching, self.bounded = image, recipe, searching, bounded
        self.cores, self.claimed = cores, np.zeros(image.shape, bool, order="F")
        named = Regions(image.shape, {} if searching else {str(i): core for i, core in enumerate(cores)})
        self.others = self.claimed if searching else named.union()

    def hottest_first(self) -> Iterator[Patch]:
        """The cores still to be drawn. Claim each one's lesion before asking for the next."""

        def peak(core: Patch) -> float:
            return float(self.image.data[core.box][core.inside].max())

        waiting = sorted(self.cores, key=peak)
        while waiting:
            core = waiting.pop()
            if not (self.searching and self.claimed[core.box][core.inside].any()):
                yield core
            for part in self._beside(core) if self.searching else ():
                insort(waiting, part, key=peak)

    def _beside(self, core: Patch) -> list[Patch]:
        """Summits of a focus that its lesions left out and that a valley sets apart, like a node by the bladder."""
        level, taken = self.recipe.level, self.claimed[core.box] & core.inside
        values = np.where(core.inside, self.image.data[core.box], 0)
        left = ~taken & (PLATEAU * values > level)
        if not (taken.any() and left.any() and (left & (values == ndimage.maximum_filter(values, 3))).any()):
            return []
        from skimage.morphology import reconstruction

        valley = reconstruction(values * taken, values)  # the lowest point on the best way to a lesion
        return _parts(Patch(core.box, PLATEAU * values > valley), level)

    def outline(self, core: Patch) -> tuple[Box, _Contour]:
        """Draw a lesion in a box that grows until it holds the contour and the background around that."""
        if self.recipe.method == "fixed" and self.searching:
            return core.box, _Contour(core.inside, self.recipe.level, np.nan, "fixed")
        spacing, shape = self.image.voxel_mm, self.image.shape
        room = np.ceil(np.maximum(SHELL_MM[1], SHELL_MM[0] + spacing.max()) / spacing)
        box, extra = widen(core.box, room + np.ceil(8 / spacing), shape), np.ceil(16 / spacing)
        while True:
            site = self._site(core, box)
            contour = self._draw(site)
            if contour.threshold < site.floor:
                contour = contour._replace(threshold=site.floor)
            if not contour.region.any():
                return box, contour
            needed = widen(_inside(box, bounding_box(contour.region)), room, shape)
            if all(a.start <= b.start and b.stop <= a.stop for a, b in zip(box, needed, strict=True)):
                return box, contour
            wider, extra = widen(needed, extra, shape), 2 * extra
            box = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(box, wider, strict=True))

    def _site(self, patch: Patch, box: Box) -> Site:
        image, core = cropped(self.image, box), np.zeros(box_shape(box), bool)
        image = replace(image, data=np.ascontiguousarray(image.data))
        core[_inside(box, patch.box, -1)] = patch.inside
        others = np.ascontiguousarray(self.others[box]) & ~core
        site = Site(image, core, core if self.bounded else np.isfinite(image.data), others)
        if self.searching:
            return site.apart()
        # A point stands for the hot region around it, whose maximum may lie a little way off.
        return site if self.bounded else replace(site, core=site.above(PLATEAU * site.peak))

    def _draw(self, site: Site) -> _Contour:
        method, level, fraction, anatomy = self.recipe
        if method == "fixed":
            return _Contour(site.above(level), level, np.nan, method)
        if method == "percent" and self.bounded:
            return _Contour(site.above(fraction * site.peak), fraction * site.peak, np.nan, method)
        if method == "growing":
            region, threshold, background = grown_region(site)
            return _Contour(region, threshold, background.level, method)
        share = fraction if method == "adaptive" else DEFAULT_PERCENT["adaptive"] / 100
        region, threshold, background = adaptive_threshold(site, share)
        if method == "percent":
            cut = fraction * site.peak
            wide = site.above(cut)
            in_background = cut < background.level + 2 * background.spread
            if not (in_background and wide.sum() > _FLOOD * region.sum()):
                return _Contour(wide, cut, background.level, method)
        if method in ("percent", "adaptive") or not region.any():
            return _Contour(region, threshold, background.level, "adaptive")
        region, threshold = fuzzy_region(site, region, anatomy)
        return _Contour(region, np.nan if anatomy else threshold, background.level, method)


def _measured(pet: Volume, patch: Patch, contour: _Contour) -> Lesion:
    values = pet.data[patch.box][patch.inside]
    return Lesion(
        patch=patch,
        volume_ml=len(values) * pet.voxel_ml,
        maximum=float(values.max()),
        mean=float(values.mean(dtype=float)),
        peak_mm=transform(box_affine(pet.affine, patch.box), np.argwhere(patch.inside)[values.argmax()]),
        threshold=contour.threshold,
        background=contour.background,
        method=contour.method,
        at_edge=any(part.start == 0 or part.stop == size for part, size in zip(patch.box, pet.shape, strict=True)),
    )


def _report(faint: int, small: int, kept: list[Lesion], method: str, min_ml: float) -> None:
    cause = "are under the threshold" if method == "fixed" else "do not stand above a background of their own"
    if faint and not kept and method != "fixed":
        raise InputError(f"the foci {cause}. Use a larger image, or --method percent with --mask.")
    changed = sum(lesion.method != method for lesion in kept)
    for count, what in (
        (faint, f"Foci that {cause} were left out"),
        (small, f"Foci under {min_ml:g} mL were left out"),
        (changed, "Lesions drawn by the adaptive method, because the percentage lay in their background"),
    ):
        if count:
            warnings.warn(f"{what}: {count}.", FitWarning, stacklevel=3)
