from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from cli.test_cli import CONFIGS
from helpers import (
    BLEND,
    CLASSIFIER,
    LABELS,
    LOANS,
    MASKS,
    NO_ANALYSIS,
    QUIET,
    ROOT,
    each_task,
    make_imagenet,
    make_mnist,
    on_devices,
    only_run,
)


def flags_for(config):
    """The recipe under an overlay, and the data that a recipe needs."""
    name, own = Path(config).stem, f"--config={config}"
    if name == "sweep":
        sweep = yaml.safe_load((ROOT / config).read_text())
        chosen = [f"--{key}={spec.get('min', spec.get('values', [0])[0])}" for key, spec in sweep["parameters"].items()]
        return [word for word in sweep["command"] if word.startswith("--")] + chosen
    if Path(config).parent.name != "configs":
        return ["--config=configs/digits.yaml", own]
    if name.startswith("mnist"):
        root = make_mnist(Path("data"), {3: 5, 4: 5, 7: 5, 9: 5000})
        fewer = [] if name == "mnist" else ["--data.imbalance.counts={3: 5, 4: 5, 7: 5, 9: 200}"]
        return [own, f"--data.root={root}", *fewer, "--trainer.limit_train_batches=3"]
    if name == "cifar_long_tail":
        root = make_mnist(Path("data"), dict.fromkeys(range(10), 100))
        return [
            own,
            "--data.dataset=mnist",
            f"--data.root={root}",
            "--data.augmentation=[]",
            "--data.num_workers=0",
            "--data.batch_size=16",
            "--trainer.limit_train_batches=2",
        ]
    if name == "imagenet_lt":
        make_imagenet(Path("data/imagenet"))
        smaller = ["--model.network.name=timm/test_resnet", "--data.num_workers=0"]
        smaller += ["--data.image_size=16", "--data.resize_size=20"]
        crop = "{class_path: torchvision.transforms.v2.RandomResizedCrop, init_args: {size: 16}}"
        return [own, *smaller, f"--data.augmentation=[{crop}]"]
    if name.startswith("image"):
        return [
            own,
            "--data.root=images",
            "--data.image_size=32",
            "--data.num_workers=0",
            "--model.network.name=timm/test_resnet",
            "--model.network.pretrained=false",
        ]
    if name == "segmentation":
        return MASKS
    if name == "table_labels":
        return LABELS
    if name.startswith("table"):
        target = "amount" if name in ("table_regression", "table_shift", "table_totals") else "status"
        more = {
            "table_mbb": ["--model.estimator.prototypes=2"],
            "table_shift": [BLEND, "--data.unlabeled_path=loans.csv"],
        }
        return [own, *LOANS, f"--data.target={target}", "--data.folds=2", *more.get(name, [BLEND])]
    return [own]


@pytest.mark.parametrize("config", [config for config in CONFIGS if "/ablation/" not in config])
def test_every_config_trains_and_its_checkpoint_alone_gives_the_same_score(config, cli, tagged, images, scans):
    """The ablations only set the switches that the next test shows."""
    flags = [*flags_for(config), "--trainer.max_epochs=1"]
    reports = Path(config).stem in ("digits", "table_totals", "table_shift")  # the others' have tests of their own
    if Path(config).stem == "ddp":  # it starts a process group, which must not stay in this process
        on_devices(1, "fit", *flags, *QUIET, *NO_ANALYSIS)
        run = only_run("runs")
    else:
        run = cli.fit(*flags, f"--report={reports}", f"--intervals={reports}")
    written = {path.relative_to(run.folder).as_posix() for path in run.folder.rglob("*")}
    assert written >= {"config.yaml", "metrics.csv", "checkpoints/best.ckpt", "checkpoints/last.ckpt"}
    assert ("report.html" in written) == reports
    cli("test", f"--ckpt_path={run.best}")
    shown = next(line.split()[1] for line in cli.out.splitlines() if "test/loss" in line)
    assert float(shown) == pytest.approx(run.results["test/loss"], abs=2e-4, rel=1e-3)


@pytest.mark.parametrize(
    ("ablation", "weighting", "switches"),
    [
        ("unweighted", "Uniform", (False, False)),
        ("weighted_loss", "InverseKDE", (False, False)),
        ("weighted_bn", "InverseKDE", (True, False)),
        ("weighted_all", "InverseKDE", (True, True)),
    ],
)
def test_ablations_stack_on_a_regression_recipe(ablation, weighting, switches, cli):
    configs = ["--config=configs/table_regression.yaml", f"--config=configs/ablation/{ablation}.yaml"]
    config = cli.parsed(*configs, *LOANS, "--data.target=amount")
    model, data = config["model"]["init_args"], config["data"]["init_args"]
    assert (model["weighted_batch_norm"], data["weighted_standardization"]) == switches
    assert data["weighting"]["class_path"] == f"lit_cs.weighting.{weighting}"


@each_task
def test_validate_gives_the_run_s_validation_loss(recipe, cli, loans):
    run = cli.trained(*recipe)
    cli("validate", f"--ckpt_path={run.best}")
    assert f"{run.results['val/loss']:.4f}" in cli.out


def test_early_stopping_and_own_callbacks_keep_the_best_checkpoint(cli, loans):
    run = cli.fit(
        *CLASSIFIER,
        "--trainer.max_epochs=100",
        "--checkpoints.patience=2",
        "--checkpoints.min_gain=0",
        "--trainer.callbacks=[ModelSummary]",
    )
    losses = run.history["val/loss"]
    assert len(losses) == losses.idxmin() + 3
    assert torch.load(run.best, weights_only=True)["epoch"] == losses.idxmin()


@pytest.mark.parametrize("flag", ["--model.required_recall={bad: 0.95}", "--model.costs={bad: {good: 50}}"])
def test_a_resumed_run_that_finds_no_new_best_still_saves_the_decisions_that_it_reports(flag, cli, loans):
    stopping = ["--trainer.max_epochs=3", "--checkpoints.patience=1", "--checkpoints.min_gain=5"]
    run = cli.trained(*CLASSIFIER, *stopping, "--importance=true")
    before = run.predict()["prediction"]
    cli("fit", f"--ckpt_path={run.last}", flag, "--trainer.max_epochs=9", "--importance=false")
    assert "stopped early" in cli.err and len(run.history) == 2 and not (run.folder / "importance.csv").exists()
    reported = pd.read_csv(run.folder / "held_out.csv").query("split == 'test'")
    after = run.predict()["prediction"]
    assert (
        after[reported["row"] - 2].tolist() == reported["prediction"].tolist() != before[reported["row"] - 2].tolist()
    )


def test_the_monitor_chooses_the_best_checkpoint(cli, loans):
    worst = cli.fit(*CLASSIFIER, "--checkpoints.mode=max", "--trainer.max_epochs=4")
    assert worst.results["val/loss"] == pytest.approx(worst.history["val/loss"].max())
    by_auroc = cli.fit(*CLASSIFIER, "--checkpoints.monitor=val/auroc", "--trainer.max_epochs=4")
    aurocs = by_auroc.history["val/auroc"]
    assert by_auroc.results["val/auroc"] == pytest.approx(aurocs.max()) and aurocs.max() > aurocs.min()
    assert "--checkpoints.mode" in cli.refusal("fit", *CLASSIFIER, "--checkpoints.monitor=val/nope")
    assert "val/auroc" in cli.refusal("fit", *CLASSIFIER, "--checkpoints.monitor=val/nope", "--checkpoints.mode=max")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["fit", "--data.imbalance=ClassCounts", "--data.imbalance.counts={3: 5000, 4: 5}"], "ask for fewer"),
        (["fit", "--data.imbalance=ClassCounts", "--data.imbalance.counts={3: 5, cat: 5}"], "'cat' is not a class"),
        (["fit", "--data.weighting=ClassWeights", "--data.weighting.weights={fruad: 2}"], "The classes are '0', '1'"),
        (["fit", "--data.weighting=InverseKDE"], "needs a numeric target"),
        (["fit", "--data.weighting=DensityRatio"], "--data.unlabeled_path"),
        (["fit", "--data.batch_size=0"], "must be positive"),
        (["fit", "--data.batch_size=many"], "batch_size"),
        (["fit", "--model.nope=3"], "'nope'"),
        (["fit", "--model=Regressor"], "needs a numeric target"),
        (["fit", "--config=configs/nope.yaml"], "'digits.yaml'"),
        (["fit", "--config=configs/table.yaml"], "required: path, target"),
        (["fit", "--config=configs/table.yaml", "--data.path=nope.csv", "--data.target=y"], "no file nope.csv"),
        (["fit", "--trainer.accelerator=abacus"], "abacus"),
        (["test"], "--ckpt_path"),
        (["test", "--ckpt_path=nope.ckpt"], "no checkpoint file"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_run_folder(args, message, cli):
    assert message in cli.refusal(*args)
    assert not Path("runs").exists()
