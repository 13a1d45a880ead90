import json

import pandas as pd
import pytest
from prediction_data import shifted, survival

import positra

QUICK = "--repeats", 1, "--folds", 5


def read(path, **options):
    return pd.read_csv(path, sep="\t", **options)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("elastic-net", ()),
        ("multi-metric", ("--criterion", "aic")),
        ("svm-poly", ()),
        ("network", ("--grid", "epochs=5")),
    ],
)
def test_a_saved_model_gives_the_same_predictions_by_name(run, tmp_path, model, options):
    table = shifted(rows=60, scans=2).assign(sex=["F", "M", "M"] * 20, note=[f"seen on day {i}" for i in range(60)])
    table.assign(y=table.y.map({0: "No", 1: "YES"})).to_csv(tmp_path / "all.csv", sep=";", decimal=",", index=False)
    status, _, notes = run(
        "predict",
        "train",
        tmp_path / "all.csv",
        "--outcome",
        "Y",
        "--model",
        model,
        *options,
        *QUICK,
        "-o",
        tmp_path / "fit",
    )
    assert status == 0
    assert "'patient' is an identifier" in notes
    assert "'note'" in notes
    summary = json.loads((tmp_path / "fit/summary.json").read_text())
    assert summary["auroc"] == pytest.approx(read(tmp_path / "fit/metrics.tsv").value[0])
    assert set(read(tmp_path / "fit/metrics.tsv").model) == {model, "elastic-net"}
    table.iloc[:5, ::-1].rename(columns=str.upper).to_excel(tmp_path / "new.xlsx", index=False)
    assert run("predict", "apply", tmp_path / "fit/model.npz", tmp_path / "new.xlsx", "-o", tmp_path / "new")[0] == 0
    found = read(tmp_path / "new/predictions.tsv", dtype={"PATIENT": str})
    assert found.PATIENT.tolist() == table.patient[:5].tolist()
    assert found.risk.tolist() == pytest.approx(
        positra.load_predictor(tmp_path / "fit/model.npz").predict(table).risk[:5].tolist()
    )
    table.drop(columns="f3").to_csv(tmp_path / "new.csv")
    status, _, message = run("predict", "apply", tmp_path / "fit", tmp_path / "new.csv", "-o", tmp_path / "none")
    assert (status, "'f3'" in message, (tmp_path / "none").exists()) == (2, True, False)


def test_outcomes_join_from_a_second_table_and_sets_are_compared(run, tmp_path):
    table = survival().assign(code=[f"P{i}" for i in range(200)])
    table.drop(columns=["y", "years"]).to_csv(tmp_path / "features.csv", index=False)
    table[["code", "y", "years"]][::-1].to_csv(tmp_path / "outcomes.csv", index=False)
    survival(1).to_csv(tmp_path / "other.csv", index=False)
    options = (
        "--outcomes",
        tmp_path / "outcomes.csv",
        "--id",
        "code",
        "--outcome",
        "y",
        "--time",
        "years",
        "--compare",
        "noise=f2,f3",
    )
    assert (
        run(
            "predict",
            "train",
            tmp_path / "features.csv",
            *options,
            "--external",
            tmp_path / "other.csv",
            *QUICK,
            "-o",
            tmp_path / "out",
        )[0]
        == 0
    )
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert min(summary["concordance"], summary["external"]["concordance"]) > 0.7
    assert summary["comparisons"][0]["p"] < 0.01


def test_conversion_compares_three_sets_and_its_model_takes_centiloids(run, tmp_path):
    scans = positra.simulate_cohort().scans
    scans.to_csv(tmp_path / "cohort.csv", index=False)
    out = tmp_path / "out"
    assert run("predict", "conversion", tmp_path / "cohort.csv", *QUICK, "-o", out)[0] == 0
    auroc = read(out / "metrics.tsv").query("measure == 'auroc'").set_index("features").value
    assert auroc["global"] > auroc["demographic"]
    assert len(read(out / "time-predictions.tsv")) > len(read(out / "predictions.tsv"))
    cohort = read(out / "cohort.tsv")
    spelled = cohort[["age"]].assign(sex=cohort.sex.map({0: "M", 1: "F"}), apoe=33 + cohort.apoe)
    spelled.assign(centiloid=111.8 * cohort.suvr_summary - 119.3).to_csv(tmp_path / "cl.csv")
    for name, table in (("a", out / "cohort.tsv"), ("b", tmp_path / "cl.csv")):
        assert run("predict", "apply", out / "model-elastic-net-global.npz", table, "-o", tmp_path / name)[0] == 0
    assert read(tmp_path / "a/predictions.tsv").risk.tolist() == pytest.approx(
        read(tmp_path / "b/predictions.tsv").risk.tolist()
    )


def test_a_rerun_removes_its_own_old_models_but_no_copy_and_outcomes_must_agree(run, tmp_path):
    shifted(scans=2).to_csv(table := tmp_path / "table.csv", index=False)
    train = "predict", "train", table, "--outcome", "y", *QUICK, "-o", tmp_path / "out"
    assert run(*train, "--compare", "PET+CT=f0")[0] == 0
    (tmp_path / "out/model-elastic-net-paper.npz").write_bytes(b"a copy")
    assert "'patient' is an identifier" in run(*train, "--exclude", "patient")[2]
    assert {path.name for path in (tmp_path / "out").glob("*.npz")} == {"model.npz", "model-elastic-net-paper.npz"}
    shifted(scans=2)[::2].assign(y=lambda t: 1 - t.y).to_csv(tmp_path / "later.csv", index=False)
    status, _, message = run(*train, "--outcomes", tmp_path / "later.csv", "--id", "patient")
    assert (status, "'y' differs from that in later.csv" in message) == (2, True)
