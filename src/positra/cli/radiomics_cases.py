"""The scans that ``positra radiomics`` was asked for: reading and measuring them, alone or as a cohort."""

import os
import re
import threading
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from positra.cli.common import MaskArgument
from positra.core.chunks import execution, run_chunks
from positra.core.errors import InputError, InputWarning, MaskError, UnitError, blame
from positra.core.volume import Regions, Volume
from positra.io.cohort import CohortRow, read_cohort
from positra.io.volumes import check_frame, in_unit, is_nifti, load_lesions, load_volume
from positra.radiomics.features import extract_features
from positra.radiomics.maps import texture_maps
from positra.radiomics.matching import Match, match_lesions, places
from positra.radiomics.settings import FAMILIES, RadiomicsSettings
from positra.radiomics.stability import FEWEST_LESIONS, perturbed_features
from positra.radiomics.views import lesion_views
from positra.report.radiomics_study import AFTER, MAIN, MOST_PICTURED, Failure, Measured, Study, thumbnail

MAX_MAPPED_LESIONS = 20
_RESERVED = {AFTER, "delta", "table", "moment", "radial", "shape", "fractal", "mrf", "volume", *FAMILIES}
# Readers change the warning filters, which all threads share.
_READING = threading.Lock()
_SIDECAR = re.compile(r"(?<!\S)(?:[A-Za-z]:)?[/\\][^:]*?\.(json|tsv)\b")
Wanted = Mapping[str, tuple[str, str]]


@dataclass(frozen=True)
class Plan:
    """What to do with every scan. `noise_percent` is 0 where stability is not wanted."""

    settings: RadiomicsSettings
    units: Mapping[str, str] = field(default_factory=dict)
    noise_percent: float = 0.0
    seed: int = 0
    maps: Sequence[str] = ()
    map_radius: int = 1
    match: Match | None = None

    def settings_of(self, name: str, units: Mapping[str, str | None]) -> RadiomicsSettings:
        return self.settings if name in (MAIN, AFTER) else self.settings.for_other(units[MAIN], units[name])


class _Image(NamedTuple):
    path: Path
    volume: Volume
    lesions: Regions


def name_images(
    first: tuple[str, str], also: Sequence[str], masks: Sequence[str], after: str | None, after_mask: str | None
) -> Wanted:
    """Each image and its mask, by the name that starts its columns."""
    images, own = _named(also, "--also", "ct=ct.nii.gz"), _named(masks, "--also-mask", "ct=ct_mask.nii.gz")
    if taken := [name for name in images if name.lower() in _RESERVED]:
        raise InputError(f"--also: the name {taken[0]!r} starts other columns already. Give another, such as second.")
    if unknown := [name for name in own if name not in images]:
        raise InputError(f"--also-mask: no image of --also is named {unknown[0]!r}. Give both the same name.")
    if (after is None) != (after_mask is None):
        raise InputError(
            "a later scan needs both --after and --after-mask. If the scans are registered and the contour is to "
            "stay the same, give the first mask again."
        )
    wanted = {MAIN: first} | {name: (image, own.get(name, first[1])) for name, image in images.items()}
    return wanted | ({AFTER: (after, after_mask)} if after and after_mask else {})


def name_units(words: Sequence[str], wanted: Wanted) -> dict[str, str]:
    """The units given on the command line, by image. A unit without a name is that of the first and later scan."""
    units = _named([word for word in words if "=" in word], "--unit", "ct=HU")
    plain = [word for word in words if "=" not in word]
    if len(plain) > 1 or not units.keys() <= wanted.keys():
        raise InputError(f"--unit {' '.join(words)}: give one unit, and NAME=UNIT for each image named with --also.")
    return dict.fromkeys((MAIN, AFTER) if plain else (), "".join(plain)) | units


def _named(words: Sequence[str], option: str, example: str) -> dict[str, str]:
    matches = [re.fullmatch(r"([A-Za-z][A-Za-z0-9]{0,30})=(.+)", word) for word in words]
    if len(named := {match[1]: match[2] for match in matches if match}) < len(words):
        raise InputError(f"{option} {' '.join(words)}: give each a name of its own, in letters and digits: {example}.")
    return named


def measure_scan(wanted: Wanted, plan: Plan) -> Study:
    images = _load(wanted, plan)
    count, path = len(images[MAIN].lesions), _mask(wanted[MAIN][1]).path
    if plan.noise_percent and count < FEWEST_LESIONS:
        raise InputError(
            f"{path}: stability compares lesions, and there are {count}. Give a cohort with {FEWEST_LESIONS} or more."
        )
    if plan.maps and count > MAX_MAPPED_LESIONS:
        raise InputError(f"{path}: its {count} lesions are over the limit of {MAX_MAPPED_LESIONS} for maps. Pick some.")
    inputs = [path for image, mask in wanted.values() for path in (Path(image), _mask(mask).path)]
    scans = {name: (image.volume, image.lesions) for name, image in images.items()}
    return _trimmed(Study(_measure(images, plan, 0, pictured=True), _units(images), inputs, scans=scans))


def _trimmed(study: Study) -> Study:
    """Without the images in which no lesion was measured."""
    used = {name for lesion in study.lesions for name in lesion.features}
    return replace(study, units={name: unit for name, unit in study.units.items() if name in used})


def measure_cohort(table: Path, wanted: Wanted, plan: Plan) -> Study:
    """Rows run side by side. One that fails, or whose unit is not that of most rows, is listed and left out."""
    rows = read_cohort(table, list(dict.fromkeys(column for pair in wanted.values() for column in pair)))

    def work(part: slice) -> Study | Failure:
        row = rows[part.start]
        try:
            with execution(workers=1 if len(rows) > 1 else None):
                return _measure_row(row, part.start, wanted, plan)
        except (InputError, OSError) as error:
            return _failure(row, str(error))
        except Exception as error:  # whatever one patient's files do, the others are still measured
            return _failure(row, f"it could not be measured ({type(error).__name__}: {error}).")

    results = run_chunks(work, len(rows), size=1, step="Scans")
    measured = [result for result in results if isinstance(result, Study)]
    if not measured and isinstance(first := results[0], Failure):
        raise InputError(f"{table}: no row could be measured. Line {first.line}: {first.with_paths}")
    counts = {name: Counter(one.units[name] for one in measured if name in one.units) for name in wanted}
    usual = {name: count.most_common(1)[0][0] for name, count in counts.items() if count}
    paths = [Path(text) for row in rows for text in row.paths.values() if text and os.path.exists(text)]  # noqa: PTH110
    study = Study([], usual, [table, *paths], n_scans=len(rows), notes=_repeats(rows))
    for row, result in zip(rows, results, strict=True):
        if isinstance(result, Failure):
            study.failures.append(result)
        elif odd := [name for name, unit in result.units.items() if unit != usual[name]]:
            own, most = (units[odd[0]] or "not stated" for units in (result.units, usual))
            error = f"{row.paths[wanted[odd[0]][0]]}: its unit is {own}, but that of most rows is {most}."
            study.failures.append(_failure(row, f"{error} Convert it, or give --unit if they are alike."))
        else:
            study.lesions.extend(result.lesions)
            study.notes.extend(f"Line {row.line}: {note}" for note in result.notes)
    if not study.lesions:
        raise InputError(f"{table}: the rows do not agree on their units. {study.failures[0].with_paths}")
    return _trimmed(study)


def _failure(row: CohortRow, error: str) -> Failure:
    """A file's name may identify someone, so the outputs name its column instead."""
    columns = {path: column for column, text in row.paths.items() if text for path in (text, text.rsplit(":", 1)[0])}
    paths = "|".join(re.escape(path) for path in sorted(columns, key=len, reverse=True)) or "(?!)"
    plain = re.sub(rf"(?<![\w/.])({paths})(/[^:,']*|(?![\w.-]))", lambda found: f"[{columns[found[1]]}]", error)
    plain = _SIDECAR.sub(r"[\1 sidecar]", plain)
    return Failure(row.line, row.cells, plain, error)


def _repeats(rows: Sequence[CohortRow]) -> list[str]:
    lines: dict[tuple[str | None, ...], list[int]] = {}
    for row in rows:
        lines.setdefault(tuple(row.paths.values()), []).append(row.line)
    shared = [same for paths, same in lines.items() if len(same) > 1 and all(paths)]
    return [f"Lines {a} and {b} name the same files, so they get the same features." for a, b, *_ in shared[:3]]


def _measure_row(row: CohortRow, index: int, wanted: Wanted, plan: Plan) -> Study:
    """A row may lack its later scan or another image. Their columns are then n/a."""
    wanted = {name: columns for name, columns in wanted.items() if name == MAIN or row.paths[columns[0]]}
    if empty := [column for columns in wanted.values() for column in columns if row.paths[column] is None]:
        raise InputError(f"the column {empty[0]!r} is empty. Give a path.")
    paths = {name: (str(row.paths[image]), str(row.paths[mask])) for name, (image, mask) in wanted.items()}
    with _READING, warnings.catch_warnings(record=True) as caught:
        images = _load(paths, plan)
    lesions = _measure(images, plan, index, pictured=index < MOST_PICTURED)
    notes = [str(one.message).split(": ", 1)[-1] for one in caught if issubclass(one.category, InputWarning)]
    return Study([replace(lesion, cells=row.cells) for lesion in lesions], _units(images), [], notes=notes)


def _mask(text: str) -> MaskArgument:
    return MaskArgument(Path(text), None) if Path(text).is_dir() else MaskArgument.parse(text, None)


def _units(images: Mapping[str, _Image]) -> dict[str, str | None]:
    return {name: image.volume.unit for name, image in images.items()}


def _load(wanted: Wanted, plan: Plan) -> dict[str, _Image]:
    images: dict[str, _Image] = {}
    for name, (image, text) in wanted.items():
        path, mask = Path(image), _mask(text)
        volume = in_unit(path, load_volume(path), plan.units.get(name))
        if name == AFTER and volume.unit != images[MAIN].volume.unit:
            raise UnitError(
                f"{path}: its unit is {volume.unit or 'not stated'}, but that of the first scan is "
                f"{images[MAIN].volume.unit or 'not stated'}. Convert one, or give --unit if they are alike."
            )
        if name not in (MAIN, AFTER) and (plan.maps or text == wanted[MAIN][1]):
            check_frame(path, images[MAIN].volume, volume.frame_of_reference)
        try:
            lesions = load_lesions(mask.path, volume, names=mask.labels)
        except MaskError:
            if name != AFTER or not _is_blank(mask.path):
                raise
            # To drop the patient would take just the complete responses out of a cohort.
            message = f"{mask.path}: the later mask is empty, as after a complete response, so no change is measured."
            warnings.warn(message, InputWarning, stacklevel=1)
            lesions = Regions(volume.shape, {})
        if name != MAIN and lesions:
            by = "name" if text == wanted[MAIN][1] else plan.match
            lesions = _paired(mask.path, _Image(path, volume, lesions), images[MAIN], by)
        images[name] = _Image(path, volume, lesions)
    return images


def _is_blank(mask: Path) -> bool:
    return is_nifti(mask) and not (load_volume(mask).data > 0).any()


def _paired(path: Path, image: _Image, first: _Image, by: Match | None) -> Regions:
    """The lesions of `image`, whose mask is `path`, under the names that they have in `first`."""
    with blame(path):
        pairs = match_lesions(places(first.volume, first.lesions), places(image.volume, image.lesions), by)
    matched = set(pairs.values())
    if by == "position" and (renamed := [f"{own} is the first's {name}" for name, own in pairs.items() if own != name]):
        warnings.warn(f"{path}: by position, the other mask's {', '.join(renamed)}.", InputWarning, stacklevel=1)
    if new := [name for name in image.lesions if name not in matched]:
        message = f"{path}: {len(new)} regions, such as {new[0]!r}, are not in the first mask and are left out."
        warnings.warn(message, InputWarning, stacklevel=1)
    return Regions(image.lesions.shape, {name: image.lesions.patches[own] for name, own in pairs.items()})


def _measure(images: Mapping[str, _Image], plan: Plan, index: int, *, pictured: bool) -> list[Measured]:
    main, units, found = images[MAIN], _units(images), []
    patches = main.lesions.patches
    largest = sorted(patches, key=lambda name: -int(patches[name].inside.sum()))[: MOST_PICTURED * pictured]
    for number, (name, mask) in enumerate(main.lesions.items()):
        lesion = Measured(name, int(patches[name].inside.sum()) * main.volume.voxel_ml)
        for key, (path, volume, lesions) in images.items():
            if name not in lesions.patches:
                continue
            own, settings = mask if key == MAIN else lesions[name], plan.settings_of(key, units)
            with blame(path if len(patches) == 1 else f"{path}, lesion {name!r}"):
                lesion.features[key] = extract_features(volume, own, settings)
                with suppress(InputError):  # bins that no family asked for may not suit the image
                    if name in largest and (views := lesion_views(volume, own, settings)):
                        lesion.views[key] = views
                if plan.noise_percent and key != AFTER:
                    rng = [plan.seed, index, number]
                    lesion.perturbed[key] = perturbed_features(
                        volume, own, settings, noise_percent=plan.noise_percent, rng=rng
                    )
                if plan.maps and lesion.features[AFTER if key == AFTER else MAIN].n_voxels:
                    on = (volume, own, settings) if key == AFTER else (main.volume, mask, plan.settings)
                    of = None if key in (MAIN, AFTER) else volume
                    lesion.maps[key] = texture_maps(*on, features=plan.maps, radius=plan.map_radius, of=of)
        found.append(replace(lesion, thumbnail=thumbnail(main.volume, mask)) if name in largest else lesion)
    return found
