"""What peers, importance and the report add to a fit, and what reasons add to scoring."""

from functools import partial

import pandas as pd
from common import fitted, race, suite_parser, warm_up

import lit_cs


def main() -> None:
    options, flags = suite_parser(__doc__, ["adult"]).parse_known_args()
    warm_up()
    for name in options.names:
        path = options.tables / f"{name}.csv"
        recipe = ["--config=configs/table.yaml", f"--data.path={path}", "--data.target=target", *flags]
        whole = [*recipe, "--peers=true", "--importance=true", "--report=true"]
        race(f"{name}, with the analysis against without", partial(fit, whole), partial(fit, recipe), rounds=5)
        with fitted(*recipe) as run:
            reasons_against_scoring(lit_cs.load(run.folder / "checkpoints" / "best.ckpt"), pd.read_csv(path))


def fit(flags: list[str]) -> None:
    with fitted(*flags):
        pass


def reasons_against_scoring(model: "lit_cs.inference.predictor.Predictor", table: pd.DataFrame) -> None:
    race("3 reasons against none", lambda: model.predict(table, reasons=3), lambda: model.predict(table), rounds=3)


if __name__ == "__main__":
    main()
