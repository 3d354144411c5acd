"""configs/table.yaml with --data.text against TF-IDF and logistic regression; or, with --rows, its time and memory."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import fitted, show_by_table, suite_parser, warm_up
from isolated import peak_megabytes
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline, make_union

import lit_cs

SUITE = ["airline_tweets", "bank_questions"]
RECIPE = ["--config=configs/table.yaml", "--data.target=target", "--data.text=[text]", "--data.test_fraction=0"]


def tf_idf(train: pd.DataFrame, test: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Predictions and probabilities, from the text alone."""
    options = {"max_features": 20_000, "sublinear_tf": True, "min_df": 2}
    words = TfidfVectorizer(ngram_range=(1, 2), **options)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), **options)
    model = make_pipeline(make_union(words, letters), LogisticRegression(C=4, class_weight="balanced", max_iter=1000))
    probabilities = model.fit(train["text"], train["target"]).predict_proba(test["text"])
    return model.classes_[probabilities.argmax(1)], probabilities


def of_lit_cs(train: pd.DataFrame, test: pd.DataFrame, flags: list[str]) -> tuple[np.ndarray, np.ndarray]:
    with TemporaryDirectory() as folder:
        train.to_csv(path := Path(folder, "train.csv"), index=False)
        with fitted(*RECIPE, f"--data.path={path}", *flags) as fit:
            found = lit_cs.load(checkpoint := fit.folder / "checkpoints" / "best.ckpt").predict(test)
            shares = {key: round(share, 2) for key, share in fit.results.items() if key.startswith("blend/")}
            print(f"{checkpoint.stat().st_size / 1e6:.1f} MB, {shares}", flush=True)
    columns = [f"probability_{name}" for name in sorted(train["target"].unique())]
    return found["prediction"].to_numpy(), found[columns].to_numpy()


def compare(name: str, table: pd.DataFrame, seed: int, flags: list[str]) -> list[dict]:
    train, test = train_test_split(table, test_size=1 / 3, stratify=table["target"], random_state=seed)
    rows = []
    for model in ("lit_cs", "TF-IDF"):
        start = time.process_time()
        predictions, probabilities = of_lit_cs(train, test, flags) if model == "lit_cs" else tf_idf(train, test)
        figures = {
            "seconds": time.process_time() - start,
            "accuracy": 100 * balanced_accuracy_score(test["target"], predictions),
            "auroc": 100 * roc_auc_score(test["target"], probabilities, multi_class="ovr"),
        }
        rows.append({"table": name, "model": model, **figures})
    return rows


def spliced(table: pd.DataFrame, rows: int) -> pd.DataFrame:
    """Many different texts. Each begins as one of the table's and ends as another of its class."""
    rng = np.random.default_rng(0)
    drawn = table.sample(rows, replace=True, random_state=rng, ignore_index=True)
    others = drawn.groupby("target")["text"].transform(lambda texts: rng.permutation(texts.to_numpy()))
    pairs = zip(drawn["text"], others, strict=True)
    return drawn.assign(text=[start[: len(start) // 2] + end[len(end) // 2 :] for start, end in pairs])


def measure(name: str, table: pd.DataFrame, flags: list[str]) -> None:
    with TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "train.csv"), index=False)
        start = time.process_time()
        with fitted(*RECIPE, f"--data.path={path}", *flags) as fit:
            print(
                f"{name}: {len(table):,} texts of {table['text'].str.len().mean():.0f} characters and "
                f"{table['target'].nunique()} classes took {fit.seconds:.0f} s ({time.process_time() - start:.0f} s "
                f"of CPU). The process's peak so far is {peak_megabytes():,.0f} MB"
            )


def main() -> None:
    parser = suite_parser(__doc__, SUITE)
    parser.add_argument("--splits", type=int, default=1, help="how many split seeds to average, from --split-seed on")
    parser.add_argument("--rows", type=int, help="measure a fit on this many texts, spliced from each table's")
    options, flags = parser.parse_known_args()
    warm_up()
    tables = {name: pd.read_csv(options.tables / f"{name}.csv.gz") for name in options.names}
    if options.rows:
        for name, table in tables.items():
            measure(name, spliced(table, options.rows), flags)
        return
    seeds = range(options.split_seed, options.split_seed + options.splits)
    rows = [row for name, table in tables.items() for seed in seeds for row in compare(name, table, seed, flags)]
    show_by_table("Balanced accuracy", rows, "accuracy", 2)
    show_by_table("AUROC", rows, "auroc", 2)
    show_by_table("CPU seconds", rows, "seconds", 1)


if __name__ == "__main__":
    main()
