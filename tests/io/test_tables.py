import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from studies import SIDECAR

from positra import InputError, InputWarning, load_curves
from positra.io.output import Output

CLEAN = "frame_start\tframe_end\tleft putamen\tpons\n0\t60\t1.5\t2.25\n60\t180\t1234.5\tn/a\n"


def read(folder, text, name="tacs.tsv"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text.encode())
    return load_curves(folder / name)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\t", ","),
        CLEAN.replace("1234", "1,234"),
        CLEAN.replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace(".", ",").replace("1234", "1\xa0234"),
        CLEAN.replace("\t", ";").replace(".", ","),
        CLEAN.replace("left putamen", '"left putamen"').replace("\t", "  "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Study 12, regional curves\n\n" + CLEAN.replace("\n", "\n\t\t\t\n"),
        CLEAN.replace("frame_start", "Frame Start (s)").replace("frame_end", "FRAME_END"),
        CLEAN.replace("\n", "\t\n"),
        "start[minutes]\tend[kBq/cc]\tleft putamen\tpons\n0\t1\t0.0015\t0.00225\n1\t3\t1.2345\t\n",
    ],
)
def test_tables_as_people_save_them_read_alike(tmp_path, text):
    curves = read(tmp_path, text)
    assert curves.names == ("left putamen", "pons")
    assert curves.frames.end_min.tolist() == [1, 3]
    np.testing.assert_allclose(curves.values, [[1.5, 1234.5], [2.25, np.nan]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("frame_start;frame_end;a\n0;60;1,234\n", "line 2: '1,234'.*thousands"),
        (CLEAN.replace("1.5", "high"), "line 2: 'high' in column 'left putamen'"),
        (CLEAN[:-5], "line 3: there are 3 cells"),
        (CLEAN.replace("frame_end", "stop"), "frame_start and frame_end"),
        (CLEAN.replace("pons", "left putamen"), "2 curves are named"),
        (CLEAN.replace("\n60", "\n30"), "overlap"),
    ],
)
def test_ambiguous_or_broken_tables_name_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"tacs.tsv.*{cause}"):
        read(tmp_path, text)


@pytest.mark.parametrize(("start", "expected"), [(30, 0.5), (45, 0.5)])
def test_a_derived_table_takes_its_clock_and_radionuclide_from_the_raw_scan(tmp_path, start, expected):
    raw = tmp_path / "sub-01/pet/sub-01_pet.json"
    raw.parent.mkdir(parents=True)
    raw.write_text(json.dumps(SIDECAR | {"FrameTimesStart": [45, 105, 225], "InjectionStart": 15}))
    text = f"frame_start,frame_end,a\n{start},{start + 60},1\n"
    frames = read(tmp_path, text, "derivatives/x/sub-01/sub-01_desc-mc_tacs.tsv").frames
    assert (frames.start_min[0], frames.radionuclide) == (expected, "C11")


@given(name=st.text('=+-@ab,;"(1)', min_size=1, max_size=8))
def test_any_region_name_is_written_as_text_and_read_back(tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("table")
    Output(folder).table("tacs.tsv", pd.DataFrame({"frame_start": [0], "frame_end": [60], name: [1.0]}))
    assert pd.read_csv(folder / "tacs.tsv", sep="\t").columns[2][0] not in "=+-@"
    assert load_curves(folder / "tacs.tsv").names == (name,)


def test_a_failed_write_leaves_the_old_file_and_inputs_are_safe(tmp_path):
    (tmp_path / "a.nii.gz").write_text("old")
    with pytest.raises(Exception, match="dtype"):
        Output(tmp_path).image("a.nii.gz", np.array([[["x"]]], object), np.eye(4))
    with pytest.raises(InputError, match="would be overwritten"):
        Output(tmp_path, [tmp_path / "a.nii.gz"]).text("a.nii.gz", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_remarks_are_left_out_but_a_spreadsheet_error_is_no_comment(tmp_path):
    with pytest.warns(InputWarning, match="columns of text"):
        assert read(tmp_path, "frame_start,frame_end,a,Remarks\n# note\n0,60,1,moved\n60,90,2,\n").names == ("a",)
    with pytest.raises(InputError, match="line 3: '#DIV/0!'"):
        read(tmp_path, CLEAN.replace("\n60", "\n#DIV/0!"))
