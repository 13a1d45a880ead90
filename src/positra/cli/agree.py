"""``positra agree``."""

from pathlib import Path

from positra.cli.cohort_input import Columns, Scale, Words, summary_kind
from positra.cli.common import Out, Seed, Workers, running
from positra.core.errors import InputError, blame


def agree(
    *table: Path,
    out: Out,
    within_days: float = 90.0,
    methods: Words = (),
    columns: Columns | None = None,
    scale: Scale | None = None,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Rank harmonization methods by how well two tracers agree in people who had both.

    Parameters
    ----------
    table
        SUVRs with subject, tracer and date or day: from positra suvr, ADNI, OASIS-3 or elsewhere.
    within_days
        The longest gap between the scans of a pair.
    methods
        Any of centiloid, combat, combat-covariates, gam, covbat, peace and peace-covariates. The default is all.
    """
    from positra.agreement.compare import compare_tracers
    from positra.io.output import Output
    from positra.report.agreement import agreement_answer, agreement_report

    if not table:
        raise InputError("no table is given. Give one row per scan, with subject, tracer, date and the SUVRs.")
    columns, scale = columns or Columns(), scale or Scale()
    with running(workers) as notes:
        output = Output(out, [*table, *filter(None, [columns.participants, scale.equations])])
        names = "ranking.tsv", "agreement.tsv", "tests.tsv", "demographics.tsv", "pairs.tsv"
        output.check(*names)
        scans, features = columns.load(table, scale, notes)
        with blame(table[0]):
            equations = scale.by_tracer(scans)
            found = compare_tracers(
                scans,
                features=features,
                tracers=columns.chosen(scans),
                within_days=within_days,
                methods=methods,
                equations=equations,
                summary=summary_kind(scans),
                seed=seed,
            )
        output.discard("report.html", "summary.json")
        for name, part in zip(
            names, (found.ranking, found.regions, found.tests, found.demographics, found.pairs), strict=True
        ):
            output.table(name, part)
        results = {"best": found.ranking["method"][0], "ranking": found.ranking.to_dict("records")}
        results |= {"tracers": found.tracers, "pairs": len(found.pairs), "training_scans": found.n_training}
        output.summary(
            "agree", results, {"within_days": within_days, "methods": found.descriptions, "seed": seed}, notes
        )
        output.text("report.html", agreement_report(found, notes))
    print(agreement_answer(found), f"See {out / 'report.html'}", sep="\n")
