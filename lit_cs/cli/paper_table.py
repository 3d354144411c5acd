"""A comparison's table as a paper has it, in Markdown and in LaTeX."""

import re

import pandas as pd

from lit_cs.metrics.directions import better_direction

MARK = "written by lit-cs compare"
_OF_THE_FIELD = {
    "test/argmax_recall_many": "Many",
    "test/argmax_recall_medium": "Medium",
    "test/argmax_recall_few": "Few",
    "test/argmax_accuracy": "All",
    "test/ece": "ECE",
}
_SHARES = (
    r"(.*/)?(argmax_)?(error|\w*accuracy|recall\w*|precision|ece|auroc|average_precision|macro_f1|g_mean|dice|iou)"
)
_IN_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_IN_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}


def paper_tables(runs: pd.DataFrame, metric: str) -> tuple[str, str]:
    """The field's columns where the runs have classes, and then `metric`. The best mean of each column is bold."""
    if "test/argmax_error" in runs:
        runs = runs.assign(**{"test/argmax_accuracy": 1 - runs["test/argmax_error"]})
    titles = {name: title for name, title in _OF_THE_FIELD.items() if name in runs}
    caption = f"Mean and standard deviation over {runs['seed'].nunique()} seeds. Shares are in percent."
    if titles:
        caption += " Many, Medium, Few and All are the top-1 accuracy of the network's own scores."
        caption += " The other columns follow calibration, if there were validation rows."
    titles.setdefault(metric, metric)
    columns = [_cells(runs, name) for name in titles]
    header = ["Variant", *titles.values()]
    rows = list(zip(runs["variant"].unique(), zip(*columns, strict=True), strict=True))
    return _markdown(header, rows, caption), _latex(header, rows, caption)


Cell = tuple[list[str], bool]
"""The mean and, with several seeds, the deviation; and whether that mean is the best."""
Row = tuple[str, tuple[Cell, ...]]


def _cells(runs: pd.DataFrame, name: str) -> list[Cell]:
    found = runs.groupby("variant", sort=False)[name].agg(["mean", "std"])
    direction = "max" if name == "test/argmax_accuracy" else better_direction(name)
    best = found["mean"].agg(direction) if direction and len(found) > 1 else None
    as_text = (lambda value: f"{100 * value:.1f}") if re.match(_SHARES, name) else "{:.4g}".format
    return [([as_text(value) for value in row.dropna()], row["mean"] == best) for _, row in found.iterrows()]


def _markdown(header: list[str], rows: list[Row], caption: str) -> str:
    def text(words: str) -> str:
        return re.sub(r"([\\`*|<>\[\]&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", words)

    def cell(numbers: list[str], is_best: bool) -> str:
        numbers = [f"**{numbers[0]}**", *numbers[1:]] if is_best else numbers
        return " ± ".join(numbers) or "-"

    lines = [list(map(text, header)), ["---", *["---:"] * (len(header) - 1)]]
    lines += [[text(variant), *(cell(*one) for one in cells)] for variant, cells in rows]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{table}\n{caption}\n\n<!-- {MARK} -->\n"


def _latex(header: list[str], rows: list[Row], caption: str) -> str:
    def text(words: str) -> str:
        return re.sub(r"[\\~^<>|\[\]&%$#_{}]", lambda found: _IN_LATEX.get(found[0], f"\\{found[0]}"), words)

    def cell(numbers: list[str], is_best: bool) -> str:
        numbers = [rf"\textbf{{{numbers[0]}}}", *numbers[1:]] if is_best else numbers
        return r" $\pm$ ".join(numbers) or "--"

    lines = [
        f"% {MARK}. It needs the package booktabs.",
        f"% {caption}",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\toprule",
        " & ".join(map(text, header)) + r" \\",
        r"\midrule",
        *(" & ".join([text(variant), *(cell(*one) for one in cells)]) + r" \\" for variant, cells in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
