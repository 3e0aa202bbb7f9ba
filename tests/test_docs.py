"""The manual's figures are those of the reference tables, and its links lead somewhere."""

import re

import pandas as pd
import pytest
from running import ROOT

from pipeline.experiment.plan import load_experiment

REFERENCE = ROOT / "results" / "reference"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def text_of(path):
    return path.read_text(encoding="utf-8")


def table_after(words):
    """The first table after these words in results.md, as rows by their first cell."""
    rest = text_of(ROOT / "docs/results.md").split(words)[1]
    lines = re.search(r"(^\|.*\n)+", rest, re.MULTILINE)[0].splitlines()
    header, _, *rows = ([cell.strip(" *‡") for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def signed_numbers(text):
    return [float(one) for one in re.findall(r"[+-][\d.]+", text.replace("−", "-"))]


def rounds_to(text, *values):
    shown = text.replace("−", "-").split(" ± ")
    return shown == [
        f"{value:.{len(each.partition('.')[2])}f}"
        for each, value in zip(shown, values, strict=True)
    ]


@pytest.mark.parametrize(
    ("words", "experiments", "metric"),
    [
        ("Test RMSE over", "uci protein", "rmse"),
        ("Test NLL,", "uci protein", "nll"),
        ("Test CRPS,", "uci protein", "crps"),
        ("Test MSE at", "brown2005", "mse"),
    ],
)
def test_a_table_of_errors_is_the_reference_runs(words, experiments, metric):
    folders = [REFERENCE / name / "tables" for name in experiments.split()]
    summary = pd.concat(pd.read_csv(folder / "summary.csv") for folder in folders)
    summary = summary.query("metric == @metric")
    known = {(row.dataset, row.method): (row.mean, row.se) for row in summary.itertuples()}
    published = pd.read_csv(ROOT / "config/published/uci.csv").query("metric == @metric")
    for dataset, best in published.groupby("dataset")["published"].min().items():
        known[dataset, "best published"] = (best,)
    datasets, shown = set(summary["dataset"]), {}
    for row, cells in table_after(words).items():
        for column, text in cells.items():
            shown[(row, column) if row in datasets else (column, row)] = text
    assert {dataset for dataset, _ in shown} == datasets
    for cell, text in shown.items():
        assert rounds_to(text, *known[cell]), cell


def test_the_table_of_variance_estimates_is_the_reference_runs():
    judged = pd.read_csv(REFERENCE / "variance/tables/variance.csv", index_col=[0, 1])["spearman"]
    table = table_after("Spearman correlations over the settings")
    assert set(table) == set(judged.index.get_level_values(0))
    for task, cells in table.items():
        for name, text in zip(("one_fit", "ambiguity", "refits"), cells.values(), strict=False):
            assert rounds_to(text, judged[task, name])


def test_the_table_of_effects_at_equal_size_is_the_reference_runs():
    effects = pd.read_csv(REFERENCE / "size/tables/size_effects.csv").query("dataset.isna()")
    columns = ["method == 'independent'", "method == 'bagging'"]
    columns += [f"lam == 0.95 and against == '{name}'" for name in ("single", "independent")]
    table = table_after("hold at 95% for all 48 comparisons")
    assert (len(table), len(effects)) == (6, 48)
    for (limit, layers), rows in effects.groupby(["max_parameters", "n_layers"]):
        for column, text in zip(columns, table[f"{limit:,} in {layers}"].values(), strict=True):
            (stored,) = 100 * rows.query(column)[["effect", "low", "high"]].to_numpy()
            assert signed_numbers(text) == pytest.approx(stored, abs=0.05)


def test_the_table_of_effects_of_lambda_is_the_reference_runs():
    effects = pd.read_csv(REFERENCE / "lambda/tables/lambda_effects.csv", index_col=["sweep"])
    for row, cells in table_after("change from λ = 0").items():
        sweep, metric = row.lower().split(", ")
        rows = effects.loc[sweep].set_index("metric").loc[metric.replace(" ", "_")]
        stored = 100 * rows[["effect", "low", "high"]].to_numpy().ravel()
        assert signed_numbers(" ".join(cells.values())) == pytest.approx(stored, abs=0.05)


def test_our_minutes_on_tabarena_are_the_reference_runs():
    timing = pd.read_csv(REFERENCE / "tabarena/tables/timing.csv").query("split == 0")
    seconds = timing["tune_cpu_seconds"] + timing["fit_cpu_seconds"]
    table = table_after("Ours are in code type")
    for method, median in seconds.groupby(timing["method"]).median().items():
        assert rounds_to(table[f"`{method}`"]["Minutes on the median task"], median / 60)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", text_of(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], link


@pytest.mark.parametrize("page", ["experiments.md", "variance.md", "baselines.md", "blends.md"])
def test_a_pages_experiment_file_is_valid(page, tmp_path):
    path = tmp_path / "example.yaml"
    path.write_text(re.search(r"```yaml\n(.*?)```", text_of(ROOT / "docs" / page), re.DOTALL)[1])
    assert load_experiment(path).plan.arms
