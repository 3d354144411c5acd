"""What peers, importance and the report add to a fit, and what reasons add to scoring."""

import pandas as pd
from common import fitted, race, suite_parser, warm_up

import lit_cs


def main() -> None:
    options, flags = suite_parser(__doc__, ["adult"]).parse_known_args()
    warm_up()
    for name in options.names:
        path = options.tables / f"{name}.csv"
        recipe = ["--config=configs/table.yaml", f"--data.path={path}", "--data.target=target", *flags]
        with fitted(*recipe) as bare, fitted(*recipe, "--peers=true", "--importance=true", "--report=true") as whole:
            print(f"{name}: the analysis adds {whole.seconds / bare.seconds - 1:.0%} to a fit of {bare.seconds:.1f} s")
            reasons_against_scoring(lit_cs.load(bare.folder / "checkpoints" / "best.ckpt"), pd.read_csv(path))


def reasons_against_scoring(model: "lit_cs.inference.Predictor", table: pd.DataFrame) -> None:
    race("3 reasons against none", lambda: model.predict(table, reasons=3), lambda: model.predict(table), rounds=3)


if __name__ == "__main__":
    main()
