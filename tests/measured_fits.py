"""Fits of public measured data with the settings of their reference values. Tests and benchmarks share them."""

import warnings

import numpy as np
import pandas as pd

import positra

KINFITR_BOUNDS = {"k1": (1e-4, 1), "k2": (1e-4, 0.5), "k3": (1e-4, 0.5), "k4": (1e-4, 0.5)}


def read(path):
    return pd.read_csv(path, sep="\t")


def pbr28_scans(root, *, mid_frame=False):
    """Each scan's name, curves, input, weights and given delay. `mid_frame` shrinks the frames to instants."""
    tacs, blood, fits = (
        read(root / f"kinfitr_pbr28/{name}.tsv") for name in ("tacs", "blood_processed", "fits_kinfitr")
    )
    for scan, table in tacs.groupby("scan"):
        half = 0.005 if mid_frame else table.frame_duration_s / 2
        frames = positra.Frames((table.frame_mid_s - half) / 60, (table.frame_mid_s + half) / 60, radionuclide="C11")
        regions, samples = list(table.columns[5:]), blood[blood.scan == scan]
        arterial = positra.InputFunction(samples.time_s / 60, samples.parent_plasma, samples.whole_blood)
        curves = positra.Curves(table[regions].T, regions, frames)
        yield scan, curves, arterial, table.weight.to_numpy(), fits[fits.scan == scan].inpshift.iloc[0]


def pbr28(root, *, mid_frame=False):
    """Our VT and weighted RSS (`ours`, `rss`) beside kinfitr's columns, one row per scan, region and model."""
    rows = []
    for scan, curves, blood, weights, delay in pbr28_scans(root, mid_frame=mid_frame):
        frames, given = curves.frames, {"blood": blood, "vb": 0.05, "delay_min": delay, "weights": weights}
        models = {
            "1TCM": positra.OneTCM(frames, bounds={k: KINFITR_BOUNDS[k] for k in ("k1", "k2")}, **given),
            "2TCM": positra.TwoTCM(frames, bounds=KINFITR_BOUNDS, **given),
            "2TCM, default bounds": positra.TwoTCM(frames, **given),
        }
        if not mid_frame:
            given["t_star_min"] = frames.mid_min[-10]
            models |= {
                "Logan": positra.Logan(frames, **given | {"weights": "uniform"}),
                "MA1": positra.MA1(frames, **given),
            }
        for name, model in models.items():
            fit = model.fit(curves)
            columns = {"scan": scan, "region": curves.names, "variant": name, "model": name.split(",")[0]}
            rows.append(pd.DataFrame(columns | {"ours": fit.vt, "rss": fit.rss * weights[weights > 0].mean()}))
    theirs = read(root / "kinfitr_pbr28/fits_kinfitr.tsv").query("model != '2TCM'")
    theirs = pd.concat([theirs, read(root / "kinfitr_pbr28/fits_kinfitr_2tcm_best.tsv")])
    return _compared(rows, theirs, "Vt")


def _compared(rows, theirs, column):
    table = pd.concat(rows).merge(theirs, on=["scan", "region", "model"], validate="many_to_one")
    return table.assign(percent=100 * (table.ours / table[column] - 1))


def _binding(scan, curves, reference, weights, k2_prime):
    frames, given = curves.frames, {"reference": reference, "weights": weights}
    late = {"t_star_min": frames.mid_min[-10], "weights": "uniform"}
    models = {
        "SRTM": positra.SRTM(frames, **given),
        "SRTM2": positra.SRTM2(frames, k2_prime=k2_prime, **given),
        "MRTM1": positra.MRTM(frames, **given),
        "MRTM2": positra.MRTM2(frames, k2_prime=k2_prime, **given),
        "refLogan": positra.LoganRef(frames, k2_prime=k2_prime, **given | late),
    }
    return [
        pd.DataFrame({"scan": scan, "region": curves.names, "model": name, "ours": model.fit(curves).bp_nd})
        for name, model in models.items()
    ]


def simref(root, *, mid_frame=False):
    rows, regions = [], ["ROI1", "ROI2", "ROI3"]
    for scan, table in read(root / "kinfitr_simref/tacs.tsv").groupby("scan"):
        half = 1e-3 if mid_frame else table.frame_duration_min / 2
        frames = positra.Frames(table.frame_mid_min - half, table.frame_mid_min + half)
        rows += _binding(scan, positra.Curves(table[regions].T, regions, frames), table.Reference, table.weight, 0.1)
    return _compared(rows, read(root / "kinfitr_simref/fits_kinfitr.tsv"), "bp")


def dasb(root):
    rows, theirs = [], read(root / "ds001420_dasb/fits_kinfitr.tsv")
    for path in sorted(root.glob("ds001420_dasb/derivatives/**/*_tacs.tsv")):
        with warnings.catch_warnings(action="ignore", category=positra.InputWarning):
            curves = positra.load_curves(path)
        srtm = positra.SRTM(curves.frames, reference=curves["reference"], weights="uniform")
        efflux, chosen = srtm.fit(curves["highbinding"]).k2_prime, curves.select(list(theirs.region.unique()))
        rows += _binding(path.name.split("_pvc")[0], chosen, curves["reference"], "uniform", efflux)
    return _compared(rows, theirs, "bp")


def mc1_files(root):
    """The subject, session, table and blood file of every scan."""
    for blood in sorted(root.glob("ds004869_mc1/sub-*/ses-*/pet/*_blood.tsv")):
        subject, session = blood.parts[-4:-2]
        (tacs,) = (root / "ds004869_mc1/derivatives/petprep_extract_tacs" / subject / session).glob("*_tacs.tsv")
        yield subject, session.removeprefix("ses-"), tacs, blood


def mc1(root, models):
    """VT of grey matter with every setting at its default: one row per subject, model and region."""
    rows, deep = [], ("Thalamus", "Caudate", "Putamen", "Hippocampus", "Amygdala", "Cerebellum-Cortex")
    for subject, session, tacs, blood in mc1_files(root):
        with warnings.catch_warnings(action="ignore", category=positra.InputWarning):
            curves = positra.load_curves(tacs)
            fits = positra.fit_models(curves, models, blood=positra.load_blood(blood, curves.frames, scan=tacs))
        for name, fit in fits.items():
            columns = {"subject": subject, "session": session, "model": name, "region": curves.names}
            rows.append(pd.DataFrame(columns | {"VT": np.where(fit.standard_error.vt < fit.vt / 4, fit.vt, np.nan)}))
    table = pd.concat(rows)
    table = table[table.region.str.startswith("ctx-") | table.region.str.endswith(deep)]
    return table.pivot(index=["model", "subject", "region"], columns="session", values="VT")


def pbr28_from_raw_blood(root):
    """Percent by which MA1's VT with our processing of the raw samples exceeds that with the authors' input."""
    names = ("blood_autosampler", "blood_manual", "plasma_manual", "parent_fraction")
    ways = {"as the authors": {"parent": "interpolate", "calibrate": False}, "defaults": {}}
    tables, rows = [read(root / f"kinfitr_pbr28/{name}.tsv") for name in names], []
    for scan, curves, theirs, weights, delay in pbr28_scans(root):
        auto, whole, plasma, parent = (table[table.scan == scan] for table in tables)
        tubing = {"kind": "autosampler", "dispersion_s": auto.dispersion_tau_s.iloc[0]}
        recordings = [
            positra.Recording(auto.time_s / 60, whole_blood=auto.whole_blood, **tubing),
            positra.Recording(whole.time_s / 60, whole_blood=whole.whole_blood),
            positra.Recording(plasma.time_s / 60, plasma=plasma.plasma),
            positra.Recording(parent.time_s / 60, parent_fraction=parent.parent_fraction),
        ]
        with warnings.catch_warnings(action="ignore", category=positra.InputWarning):
            inputs = {name: positra.input_from_samples(recordings, curves.frames, **how) for name, how in ways.items()}
        given = {"t_star_min": 35, "vb": 0.05, "delay_min": delay, "weights": weights}
        vt = {
            name: positra.MA1(curves.frames, blood=blood, **given).fit(curves["WB"]).vt
            for name, blood in (inputs | {"theirs": theirs}).items()
        }
        rows += [{"scan": scan, "model": name, "percent": 100 * (vt[name] / vt["theirs"] - 1)} for name in inputs]
    return pd.DataFrame(rows)
