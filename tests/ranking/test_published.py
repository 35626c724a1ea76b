"""The statistics that pROC, yardstick and bcROCsurface publish for their own data."""

import pandas as pd
import pytest

import distroc as dr


def asah(table):
    poor, markers = table["outcome"], ("wfns", "ndka", "s100b")
    own = {name: dr.auc_interval(poor, table[name]) for name in markers}
    found = {f"DeLong variance {name}": own[name].stderr ** 2 for name in markers}
    found |= {
        "DeLong 95% CI lower ndka": own["ndka"].low,
        "DeLong 95% CI upper ndka": own["ndka"].high,
    }
    for a in markers:
        found[f"AUC {a} (Poor positive, higher = Poor)"] = dr.roc_auc_score(poor, table[a])
        standard = dr.roc_auc_score(poor, table[a], max_fpr=0.1)
        found[f"partial AUC {a}, specificity 0.9 to 1, unstandardised"] = (
            0.005 + (2 * standard - 1) * 0.095
        )
        for b in set(markers) - {a}:
            gap = dr.compare_auc(poor, table[a], table[b])
            variances = own[a].stderr ** 2 + own[b].stderr ** 2
            found[f"DeLong covariance {a},{b}"] = (variances - gap.stderr**2) / 2
            names = ("Z", "two-sided p", "95% CI lower", "95% CI upper")
            for name, value in zip(
                names, (gap.statistic, gap.pvalue, gap.low, gap.high), strict=True
            ):
                found[f"paired DeLong {a} - {b}: {name}"] = value
    return found


def hpc(table):
    def auc(rows, **options):
        return dr.roc_auc_score(rows["obs"], rows[["VF", "F", "M", "L"]], **options)

    stored, fold = "all rows (stored scikit-learn result, rounded here)", table["Resample"]
    return {
        "Hand-Till, Fold06 to Fold10 pooled": auc(table[fold >= "Fold06"], multi_class="ovo"),
        "Hand-Till, Fold01": auc(table[fold == "Fold01"], multi_class="ovo"),
        f"Hand-Till, {stored}": auc(table, multi_class="ovo"),
        f"one-vs-rest macro, {stored}": auc(table, multi_class="ovr"),
        f"one-vs-rest prevalence-weighted, {stored}": auc(
            table, multi_class="ovr", average="weighted"
        ),
    }


STATISTICS = {
    "aSAH.csv": asah,
    "hpc_cv.csv": hpc,
    "two_class_example.csv": lambda table: {
        "AUC, Class1 positive, column Class1": dr.roc_auc_score(
            table["truth"] == "Class1", table["Class1"]
        )
    },
    "soybean_rpart.csv": lambda table: {
        "AUNU (one-vs-rest macro; from mlr)": dr.roc_auc_score(
            table["truth"], table.iloc[:, 1:-1], multi_class="ovr"
        )
    },
    "EOC.csv": lambda table: {
        "empirical VUS CA125, order 1<2<3 (ties weighted 1/2 and 1/6)": dr.vus(
            dr.Scores(table["D.full"], table["CA125"], kind="marker")
        ).value
    },
}


def test_every_published_value_is_reproduced(data):
    folder = data / "reference"
    found = {file: compute(pd.read_csv(folder / file)) for file, compute in STATISTICS.items()}
    published = pd.read_csv(folder / "published_values.csv", dtype=str)
    assert set(published["file"]) == set(found)
    for row in published.itertuples():
        last_digit = 10.0 ** -len(row.published.partition(".")[2])
        expected = pytest.approx(float(row.published), abs=max(last_digit / 2, 1e-13))
        assert found[row.file][row.statistic] == expected, row.statistic
