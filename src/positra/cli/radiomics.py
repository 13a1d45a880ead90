"""``positra radiomics``."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from positra.cli.common import Out, Seed, Several, Workers, running
from positra.core.errors import InputError

if TYPE_CHECKING:
    from positra.radiomics.settings import RadiomicsSettings

Words = Annotated[tuple[str, ...], Several, Parameter(show_default=False)]
_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")


@Parameter(name="*", group="Preparation and features")
@dataclass(frozen=True, kw_only=True)
class Preparation:
    """How the image is prepared.

    Parameters
    ----------
    voxel_mm
        Resample to cubic voxels of this size; 0 keeps the image's own grid.
    in_plane
        Resample within axial slices only.
    interpolation
        Of the image.
    low
        Leave out voxels under this value. Bins of a fixed width then start here.
    high
        Leave out voxels over this value.
    outlier_sd
        Leave out voxels this many standard deviations from the lesion's mean.
    bins
        A fixed number of grey levels; 0 takes whole numbers as stored. The default is 32, except for SUV and HU.
    bin_width
        A fixed width of grey levels. The default is 0.25 for SUV and 25 for HU.
    ivh_bins
        As --bins, for the intensity-volume histogram.
    ivh_bin_width
        As --bin-width, for the intensity-volume histogram.
    aggregation
        Any of 2D, 2.5D and 3D. The default is 3D.
    families
        Any of suv, morph, spatial, loc, stat, ih, ivh, cm, rlm, szm, dzm, ngt, ngl and extra. The default is all.
    filter
        Add features of filtered images, such as log:sigma=3 or wavelet:family=coif1,bands=LLH. The kinds are mean,
        log, laws, gabor and wavelet.
    filter_bins
        The grey levels of filtered images. The default is --bins, or else 32.
    """

    voxel_mm: float = 2.0
    in_plane: Annotated[bool, Parameter(negative=())] = False
    interpolation: Literal["linear", "cubic"] = "linear"
    low: float | None = None
    high: float | None = None
    outlier_sd: float | None = None
    bins: int | None = None
    bin_width: float | None = None
    ivh_bins: int | None = None
    ivh_bin_width: float | None = None
    aggregation: Words = ("3D",)
    families: Words = ()
    filter: Words = ()
    filter_bins: int | None = None

    def settings(self) -> RadiomicsSettings:
        from positra.radiomics.filters import parse_filter
        from positra.radiomics.settings import FAMILIES, RadiomicsSettings

        plain = {name: value for name, value in vars(self).items() if not isinstance(value, tuple)}
        return RadiomicsSettings(
            aggregations=_split(self.aggregation),
            families=_split(self.families) or FAMILIES,
            filters=[parse_filter(text) for text in self.filter],
            **plain,
        )


def radiomics(
    image: Path,
    /,
    *,
    out: Out,
    mask: str | None = None,
    unit: Words = (),
    also: Words = (),
    also_mask: Words = (),
    after: str | None = None,
    after_mask: str | None = None,
    match: Literal["name", "position"] | None = None,
    image_column: str = "image",
    maps: Words = (),
    map_radius: int = 1,
    stability: Annotated[bool, Parameter(negative=())] = False,
    noise_percent: float = 5.0,
    preparation: Preparation = Preparation(),
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Measure lesions: SUV, volume, and IBSI's features of shape, intensity and texture.

    Parameters
    ----------
    image
        A NIfTI image or a DICOM folder. Or a cohort: a table with the columns image and mask, for which the options
        that take a file take the name of a column instead.
    mask
        A mask, label image, RTSTRUCT or SEG; each region is a lesion. FILE:NAME,NAME picks some.
    unit
        SUV, HU or another unit, where the file states none; NAME=UNIT for an image of --also.
    also
        NAME=IMAGE: the same lesions in a registered CT, second tracer or kinetic map. Its columns start with NAME_.
    also_mask
        NAME=MASK: the lesions as drawn on that image. The default is --mask.
    after
        A later scan. Adds its features and their change.
    after_mask
        The lesions in the later scan.
    match
        How the lesions of another mask are matched with the first's; position needs registered scans. The default is
        by name, and refuses numbers that the lesions' positions contradict.
    image_column
        The cohort's column of images.
    maps
        Write texture maps: default, all, or names such as cm_contrast and ngt_coarseness.
    map_radius
        The window of a map reaches this many voxels to each side.
    stability
        Measure each feature's ICC under noise, changed contours and other bins. Needs five lesions.
    noise_percent
        The noise that --stability adds, of each voxel's value.
    """
    from positra.cli import radiomics_cases as cases
    from positra.cli.radiomics_output import write_results
    from positra.io.output import Output
    from positra.radiomics.maps import DEFAULT_MAPS, MAP_FEATURES, check_maps

    is_cohort = image.suffix.lower() in _TABLES and not image.is_dir()
    if mask is None and not is_cohort:
        raise InputError(f"{image}: no mask is given. Give --mask, or a table with the columns image and mask.")
    if maps and is_cohort:
        raise InputError(f"{image}: maps are made for one scan at a time. Give an image, or leave out --maps.")
    if not 0 < noise_percent <= 100:
        raise InputError(f"--noise-percent is {noise_percent:g}. Give more than 0 and at most 100.")
    sets = {"default": DEFAULT_MAPS, "all": MAP_FEATURES}
    mapped = check_maps([name for word in _split(maps) for name in sets.get(word, [word])], map_radius)
    first = (image_column, mask or "mask") if is_cohort else (str(image), str(mask))
    wanted = cases.name_images(first, also, also_mask, after, after_mask)
    units = cases.name_units(unit, wanted)
    plan = cases.Plan(preparation.settings(), units, noise_percent * stability, seed, mapped, map_radius, match)
    with running(workers) as notes:
        Output(out)
        study = cases.measure_cohort(image, wanted, plan) if is_cohort else cases.measure_scan(wanted, plan)
        answer = write_results(Output(out, study.inputs), study, plan, notes)
    print(answer)
    print(f"See {out / 'report.html'}")


def _split(words: tuple[str, ...]) -> list[str]:
    return [part.strip() for word in words for part in word.split(",") if part.strip()]
