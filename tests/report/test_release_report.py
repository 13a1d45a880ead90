import re

import numpy as np
from studies import detect, small_scan

import positra
from positra.report.slices import outline


def test_an_image_report_is_whole_and_self_contained():
    page = positra.release_report(detect(small_scan(rise=1.5)), small_scan(rise=1.5).scan)
    assert re.findall("<h2>(.*?)</h2>", page) == ["Where", "When and how much", "How sure", "Head motion", "Methods"]
    assert "Release was detected in 1 cluster" in page
    assert page.count('src="data:image/png') == page.count("src=") == 4
    assert "Langsrud O." in page


def test_a_null_report_says_so():
    assert "No release was detected (corrected p" in positra.release_report(detect(small_scan()), small_scan().scan)


def test_region_names_stay_text():
    truth, name = small_scan(rise=1.5), r"<script>alert(1)</script> $\broken{$"
    curves = truth.scan.tacs(truth.labels, {1: "reference", 4: name})
    page = positra.release_report(positra.detect_release(curves, reference="reference", stimulus_min=35), curves)
    assert "<script>" not in page
    assert "&lt;script&gt;" in page


def test_an_outline_runs_along_the_borders_of_its_pixels():
    mask = np.zeros((4, 4), bool)
    mask[1, 2] = True
    corners = {tuple(point) for edge in outline(mask) for point in edge}
    assert corners == {(0.5, 1.5), (1.5, 1.5), (0.5, 2.5), (1.5, 2.5)}
