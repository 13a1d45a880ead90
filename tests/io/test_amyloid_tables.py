import numpy as np
import pytest
from openpyxl import Workbook

from positra import InputError, InputWarning, load_cohort
from positra.io.tables import read_table


@pytest.fixture
def write(tmp_path):
    def save(*lines, name="table.csv"):
        (path := tmp_path / name).write_text("\n".join(lines))
        return path

    return save


def test_pup_gives_subject_tracer_day_and_age_from_its_own_columns(write):
    table = write(
        "PUP_PUPTIMECOURSEDATA ID,tracer,PET_fSUVR_R_CTX_INFTMP,PET_fSUVR_TOT_CORTMEAN,PET_fSUVR_rsf_TOT_CORTMEAN",
        "OAS30001_PIB_PUPTIMECOURSE_d0000,PIB,1.1,1.2,1.5",
        "OAS30001_AV45_PUPTIMECOURSE_d1461,AV45,1.3,1.4,1.9",
    )
    people = write("OASISID,AgeatEntry,GENDER,APOE", "OAS30001,65,2,34", "OAS30002,70,1,23", name="people.csv")
    found = load_cohort(table, participants=people)
    assert found[["subject", "tracer", "day", "age", "apoe", "pipeline"]].to_numpy().tolist() == [
        ["OAS30001", "PiB", 0, 65, 1, "pup"],
        ["OAS30001", "florbetapir", 1461, 69, 1, "pup"],
    ]
    assert found[found.attrs["features"]].to_dict("list") == {
        "suvr_summary": [1.2, 1.4],
        "suvr_ctx_rh_inferiortemporal": [1.1, 1.3],
    }
    assert load_cohort(table, rsf=True)[["pipeline", "suvr_summary"]].to_numpy().tolist()[1] == ["pup-rsf", 1.9]


def test_adni_tables_are_joined_and_put_on_the_whole_cerebellum(write):
    old = write(
        "RID,VISCODE2,EXAMDATE,SUMMARYSUVR_WHOLECEREBNORM,SUMMARYSUVR_WHOLECEREBNORM_1.11CUTOFF,WHOLECEREBELLUM_SUVR,"
        "LEFT_THALAMUS_PROPER_SUVR,LEFT_THALAMUS_PROPER_VOLUME",
        "21,bl,2011-03-01,1.3,1,0.8,1.0,7000",
    )
    new = write(
        "PTID,RID,SCANDATE,TRACER,qc_flag,SUMMARY_SUVR,WHOLECEREBELLUM_SUVR,LEFT_THALAMUS_PROPER_SUVR",
        "011_S_0021,21,3/31/2011,FBB,2,1.4,1,-4",
        "011_S_0022,22,4/30/2011,FBB,0,9.0,1,1.0",
        name="new.csv",
    )
    with pytest.warns(InputWarning, match="1 scans failed"):
        found = load_cohort(old, new)
    assert found[["subject", "tracer", "day"]].to_numpy().tolist() == [
        ["21", "florbetapir", 0],
        ["21", "florbetaben", 30],
    ]
    assert found.suvr_summary.tolist() == [1.3, 1.4]
    assert found.suvr_left_thalamus.tolist() == pytest.approx([1.25, np.nan], nan_ok=True)
    assert "2011" not in found.to_csv()


@pytest.mark.parametrize(
    "dates",
    [
        ("2020-02-01", "2020-03-25"),
        ("01/02/2020", "25/03/2020"),
        ("2/1/20", "3/25/20"),
        ("1.2.2020", "25.3.2020"),
        ("1 Feb 2020", "2020-03-25 14:00"),
        ("20200201", "20200325"),
    ],
)
def test_dates_in_any_spelling_give_the_same_days(write, dates):
    found = load_cohort(write("Subject;Tracer;Date;SUVR", *(f"007;pib;{date};1,25" for date in dates)))
    assert found[["subject", "day", "SUVR"]].to_numpy().tolist() == [["007", 0, 1.25], ["007", 53, 1.25]]


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("date", ("01/02/2020", "03/04/2020"), "day or the month"),
        ("date", ("March 2020", "2020-01-01"), "not a whole date"),
        ("age (months)", ("800", "900"), "another unit"),
        ("apoe", ("1", "2"), "counts or codes"),
        ("sex", ("M", "unknown"), "sex is written as"),
    ],
)
def test_what_is_ambiguous_is_refused(write, header, cells, message):
    with pytest.raises(InputError, match=message):
        load_cohort(write(f"subject,tracer,suvr,{header}", *(f"s{i},PiB,1.2,{cell}" for i, cell in enumerate(cells))))


def test_a_baseline_age_moves_on_and_traits_fill_a_persons_rows(write):
    found = load_cohort(write("id,tracer,years,age,sex,APOE,suvr", "a,PiB,0,70,Female,e3/e4,1.1", "A,PiB,2,70,,,1.2"))
    assert found[["subject", "age", "sex", "apoe"]].to_numpy().tolist() == [["a", 70, 1, 1], ["a", 72, 1, 1]]


def test_a_workbook_reads_as_its_cells_show(tmp_path):
    book = Workbook()
    book.active.append(["notes on the site"])
    sheet = book.create_sheet("data")
    for row in (["Scans by site"], [], [None, "id", "site", "f"], [None, 7, "a", 1.234], [None, "008", "b", None]):
        sheet.append(row)
    sheet["B4"].number_format = "000"
    book.save(path := tmp_path / "table.xlsx")
    table = read_table(path, {"site": []}, whole=True)
    assert (table.header, table.rows, table.lines) == (
        ["id", "site", "f"],
        [["007", "a", "1.234"], ["008", "b", ""]],
        [4, 5],
    )
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="could each be the table"):
        read_table(path, {"site": []})
    path.write_text("id,site")
    with pytest.raises(InputError, match="not an xlsx"):
        read_table(path, {"site": []})


def test_days_counted_within_separate_tables_cannot_be_joined(write, tmp_path):
    for name, row in (("a", "s1,PiB,2010-01-01,1.2"), ("b", "s1,FBP,2015-01-01,1.3")):
        load_cohort(write("subject,tracer,date,suvr_summary", row)).to_csv(tmp_path / f"{name}.csv")
    with pytest.raises(InputError, match="its own first scan"):
        load_cohort(tmp_path / "a.csv", tmp_path / "b.csv")


def test_an_age_moves_on_from_the_time_that_it_is_of(write):
    merged = write("PUP_PUPTIMECOURSEDATA ID,AgeatEntry,PET_fSUVR_TOT_CORTMEAN", "A_PIB_PUPTIMECOURSE_d1461,60,1.1")
    assert load_cohort(merged).age.item() == 64
    people = write("subject,date,age", "A,2005-01-01,", "A,2011-01-01,70", name="people.csv")
    assert load_cohort(write("subject,tracer,date,suvr", "A,PiB,2015-01-01,1.1"), participants=people).age.item() == 74


def test_a_column_of_row_names_without_a_title_does_not_hide_the_header(write):
    table = read_table(write(",image,suvr_summary", "first,a_SUVR.nii,1.2"), {"*suvr*": []}, whole=True)
    assert table.header == ["", "image", "suvr_summary"]


def test_a_row_of_totals_is_not_taken_for_a_scan(write):
    with pytest.raises(InputError, match="line 3: the row 'Mean'"):
        read_table(write("id,age", "a,70", "Mean,70"), {"age": []}, whole=True)
