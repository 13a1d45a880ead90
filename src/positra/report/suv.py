"""The report of a conversion to SUV."""

from collections.abc import Mapping, Sequence
from typing import Any

from positra.core.volume import Volume
from positra.report.contours import projection_picture
from positra.report.page import Section, render_page
from positra.uptake.suv import NORMALIZATIONS

# A fact's key, its title, its format, and the option that can replace it.
_FACTS = (
    ("stored_unit", "Stored unit", "{}", "bqml_per_unit"),
    ("weight_kg", "Weight", "{:g} kg", "weight_kg"),
    ("height_m", "Height", "{:g} m", "height_m"),
    ("dose_mbq", "Injected activity", "{:.1f} MBq", "dose_mbq"),
    ("uptake_min", "Injection to first frame", "{:.1f} min", "uptake_min"),
    ("half_life_s", "Half-life", "{:g} s", "radionuclide"),
    ("decay_correction", "Decay correction", "{}", ""),
)


def suv_answer(results: Mapping[str, Any]) -> str:
    frames = f" in {results['n_frames']} frames" if results["n_frames"] > 1 else ""
    return (
        f"SUV by {NORMALIZATIONS[results['normalization']][1]}, on {' x '.join(map(str, results['shape']))} voxels"
        f"{frames}. The highest value in the image is {results['suv_max']:.2f}."
    )


def suv_report(label: str, image: Volume, results: Mapping[str, Any], given: Sequence[str], notes: list[str]) -> str:
    """`given` names the options that replaced the header's values."""
    rows = [
        [title, form.format(results[key]), "Command line" if option in given else "Header"]
        for key, title, form, option in _FACTS
        if results.get(key) is not None
    ]
    check = "An error in any of these scales every SUV, so compare them with the injection record."
    if "fraction_of_dose_in_image" in results:
        check += f" The image accounts for {results['fraction_of_dose_in_image']:.0%} of the injected activity."
    caption = f"Maximum-intensity projections{' of the last frame' * (results['n_frames'] > 1)}."
    size = NORMALIZATIONS[results["normalization"]][1]
    if stored := results.get("stored_normalization"):
        methods = f"The scanner's values gave SUV by {NORMALIZATIONS[stored][1]}"
        methods += "." if stored == results["normalization"] else f", which was rescaled to {size}."
    else:
        methods = (
            f"Activity concentration was divided by the injected activity per unit of {size}, with the injected "
            f"activity decayed to {results['decay_reference']}."
        )
    return render_page(
        title=f"SUV: {label}",
        answer=suv_answer(results),
        sections=[
            Section(heading="What the values rest on", text=check, table=[["Quantity", "Value", "From"], *rows]),
            Section(heading="Image", pictures=[projection_picture(image, caption)]),
        ],
        methods=f"Each DICOM slice was scaled by its own slope. {methods}",
        notes=notes,
    )
