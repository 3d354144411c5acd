"""CostSensitive on a LightningModule that knows nothing of lit_cs."""

from helpers import trainer
from own_parts import OwnModule

from lit_cs.callbacks import CostSensitive
from lit_cs.data import TableDataModule


def test_it_takes_a_table_with_a_cost_column_and_gives_reasons(loans):
    options = {"target": "status", "id_column": "id", "features": ["income", "owner"]}
    callback = CostSensitive(costs={"bad": {"good": "amount"}, "good": {"bad": 100}})
    trainer(max_epochs=20, callbacks=[callback]).fit(OwnModule(2), TableDataModule(path=loans, **options))
    table = callback.predict(loans, reasons=1)
    assert (table["prediction"] == "bad").equals(
        loans["amount"] * table["probability_bad"] > 100 * table["probability_good"]
    )
    assert table["reason_1"].str.startswith("income").mean() > 0.7
