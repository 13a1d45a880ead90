"""Agreement with kinfitr on public data. It samples its models at mid-frame, so small differences are expected."""

import measured_fits
import numpy as np
import pytest

import positra


def test_pbr28_vt_agrees(measured):
    table = measured_fits.pbr28(measured)
    largest = table[~(table.k4 < 0.01)].groupby("variant").percent.agg(lambda percent: percent.abs().max())
    assert len(table) == 600
    assert largest[["1TCM", "Logan", "MA1"]].max() < 1
    assert largest["2TCM"] < 2


def test_pbr28_never_ends_in_the_worse_minimum(measured):
    table = measured_fits.pbr28(measured, mid_frame=True)
    trapped = table[table.wrss_default_start > 1.05 * table.wrss]
    assert trapped.groupby("variant").size().tolist() == [21, 21]
    assert (trapped.rss < 0.6 * trapped.wrss_default_start).all()


def test_pbr28_raw_blood_gives_the_authors_input(measured):
    table = measured_fits.pbr28_from_raw_blood(measured).query("model == 'as the authors'")
    assert len(table) == 20
    # The authors' input for this scan passes under a parent fraction that rises at 40 min.
    assert table.query("scan != 'ytdh_1'").percent.abs().max() < 5
    assert abs(table.percent.median()) < 1


def test_dasb_srtm_agrees(measured):
    table = measured_fits.dasb(measured).query("model == 'SRTM'")
    assert len(table) == 22
    assert (table.percent.abs() < np.where(table.bp < 2.5, 2, 6)).all()


MISS = ("rocx_1", "ROI3", "SRTM2")


def test_simref_agrees_within_two_percent_in_all_fits_but_one(measured):
    table = measured_fits.simref(measured).set_index(["scan", "region", "model"])
    assert len(table) == 300
    assert table.drop(MISS).percent.abs().max() < 2


@pytest.mark.xfail(reason="this fit is 2.1% above kinfitr's, and so misses the 2% aimed for", strict=True)
def test_the_last_simref_fit_agrees_within_two_percent(measured):
    assert abs(measured_fits.simref(measured).set_index(["scan", "region", "model"]).percent[MISS]) < 2


def test_simref_agrees_within_two_percent_in_every_fit_when_sampled_at_mid_frame(measured):
    assert measured_fits.simref(measured, mid_frame=True).percent.abs().max() < 2


def test_mc1_repeats_and_is_blocked(measured):
    pairs = [pair for _, pair in measured_fits.mc1(measured, "MA1").groupby("subject")]
    retests = [positra.lassen_plot(pair.test, pair.retest) for pair in pairs if pair.test.notna().any()]
    blocks = [positra.lassen_plot(pair.baseline, pair.blocked) for pair in pairs if pair.baseline.notna().any()]
    assert (len(retests), len(blocks)) == (4, 10)
    assert max(one.mean_absolute_change for one in retests) < 0.15
    assert 0.6 < np.median([one.occupancy for one in blocks]) < 1


@pytest.mark.filterwarnings("ignore::positra.InputWarning")
@pytest.mark.parametrize(
    ("name", "at_min", "parent_plasma"), [("pet001", 20.8, 2729), ("pet003", 100, 677), ("pet004", 19.85, 5975)]
)
def test_the_bids_examples_load(measured, name, at_min, parent_plasma):
    files = sorted(measured.glob(f"bids_examples/{name}/**/*_blood.tsv"))
    frames = positra.load_frames(next(files[0].parent.glob("*_pet.json")))
    blood = positra.load_blood(files, frames, parent="interpolate")
    assert np.interp(at_min + np.linspace(-1, 1, 99), blood.time_min, blood.plasma).mean() == pytest.approx(
        parent_plasma, rel=0.05
    )
