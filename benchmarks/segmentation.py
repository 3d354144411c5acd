"""configs/segmentation.yaml beside the same U-Net with plain batch norm, and beside the usual recipe cut at 0.5.

It runs `compare`, which goes on where an earlier call stopped, and then scores each network's own likeliest class.
"""

import argparse
import json
from pathlib import Path

import pandas as pd
import torch
from common import show
from sklearn.metrics import f1_score

import lit_cs
from lit_cs.cli import main as command
from lit_cs.images.files import Tones, read_whole_image
from lit_cs.segmentation.format import MaskFormat, read_mask

PLAIN_BATCH_NORM = {"model": {"init_args": {"weighted_batch_norm": False}}}
VARIANTS = {
    "recipe": {"model": {"init_args": {"weighted_batch_norm": True}}},
    "plain_batch_norm": PLAIN_BATCH_NORM,
    "unweighted": PLAIN_BATCH_NORM | {"data": {"init_args": {"weighting": {"class_path": "Uniform"}}}},
}


@torch.no_grad()
def dice_at_one_half(run: Path, root: Path) -> float:
    model = lit_cs.load(run / "checkpoints/best.ckpt").model.eval()
    mask_format = MaskFormat(**model.description.summary["masks"])
    true = []
    predicted = []
    for name in pd.read_csv(run / "held_out.csv").query("split == 'test'")["path"]:
        image = root / "images" / name
        (mask,) = (root / "masks").glob(f"{image.stem}.*")
        true.append(mask_format.classes(read_mask(mask, image), mask).flatten())
        predicted.append(model(read_whole_image(image, Tones.of(model.description))[None]).argmax(1).flatten())
    return f1_score(torch.cat(true), torch.cat(predicted))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `compare`.", allow_abbrev=False)
    parser.add_argument("root", type=Path, help="a folder of images and masks with two classes")
    parser.add_argument("--output", type=Path, default=Path("runs/segmentation"))
    options, flags = parser.parse_known_args()
    options.output.mkdir(parents=True, exist_ok=True)
    for name, config in VARIANTS.items():
        (options.output / f"{name}.yaml").write_text(json.dumps(config))
    variants = [str(options.output / f"{name}.yaml") for name in VARIANTS]
    recipe = ["--config=configs/segmentation.yaml", f"--data.root={options.root}", "--report=false"]
    command(["compare", *recipe, f"--output={options.output}", "--variants", *variants, *flags])

    rows = []
    for path in sorted(options.output.glob("*/seed-*/*/results.json")):
        results = json.loads(path.read_text())
        rows.append(
            {
                "variant": path.parents[2].name.rpartition("-")[0],
                "Dice": results["test/dice"],
                "Dice at 0.5": dice_at_one_half(path.parent, options.root),
                "average precision": results["test/average_precision"],
            }
        )
    show("Over the seeds", pd.DataFrame(rows).groupby("variant").agg(["mean", "std"]), 3)


if __name__ == "__main__":
    main()
