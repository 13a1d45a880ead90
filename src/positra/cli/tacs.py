"""``positra tacs``."""

from pathlib import Path

from positra.cli.common import Out, Radionuclide, Workers, running


def tacs(pet: Path, /, *, labels: Path, out: Out, radionuclide: Radionuclide = None, workers: Workers = None) -> None:
    """Extract the mean curve of every region of a segmentation.

    Parameters
    ----------
    pet
        A NIfTI image with its BIDS sidecar.
    labels
        A segmentation in the scan's space. A .tsv of the same name, with index and name, names the regions.
    """
    from positra.core.errors import blame
    from positra.io.bids import parse_name, scan_label
    from positra.io.masks import load_labels
    from positra.io.output import Output
    from positra.io.pet import load_pet

    with running(workers) as notes:
        output = Output(out, [pet, labels])
        scan = load_pet(pet, radionuclide=radionuclide)
        segmentation, names = load_labels(labels, scan)
        with blame(labels):
            curves = scan.tacs(segmentation, names)

        atlas = parse_name(labels)[0].get("seg", "")
        name = f"{scan_label(pet)}_seg-{atlas if atlas.isalnum() else 'labels'}_tacs"
        sidecar: dict[str, object] = {"Units": curves.unit, "TracerRadionuclide": scan.frames.radionuclide or "n/a"}
        sidecar |= {"InjectionStart": 0, "ImageDecayCorrected": True, "ImageDecayCorrectionTime": 0}
        output.describe_dataset("Regional curves")
        output.table(f"{name}.tsv", curves.to_frame())
        output.json(f"{name}.json", sidecar | {"Notes": notes})
    print(f"Wrote {len(curves)} curves of {len(scan.frames)} frames to {out / name}.tsv")
