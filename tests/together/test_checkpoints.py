from pathlib import Path

import pytest
import torch
from helpers import ROOT

import lit_cs
from lit_cs import UserError
from lit_cs.model.checkpoints import FORMAT_VERSION

SAMPLE = ROOT / "tests/released/format-1/classifier/checkpoints/best.ckpt"


def edited(change):
    checkpoint = torch.load(SAMPLE, weights_only=True)
    change(checkpoint["lit_cs"])
    torch.save(checkpoint, "odd.ckpt")


def flip_a_byte():
    content = bytearray(SAMPLE.read_bytes())
    content[len(content) // 4] ^= 1
    Path("odd.ckpt").write_bytes(content)


ODD = {
    "empty": (lambda: Path("odd.ckpt").touch(), "truncated"),
    "truncated": (lambda: Path("odd.ckpt").write_bytes(SAMPLE.read_bytes()[:-500]), "truncated"),
    "flipped": (flip_a_byte, "damaged"),
    "foreign": (lambda: torch.save({"state_dict": {}}, "odd.ckpt"), "not a lit_cs checkpoint"),
    "pickled": (lambda: torch.save(torch.nn.Linear(1, 1), "odd.ckpt"), "Python objects"),
    "newer": (lambda: edited(lambda entry: entry.update(format_version=FORMAT_VERSION + 1)), "upgrade lit_cs"),
}


@pytest.mark.parametrize("name", ODD)
def test_a_checkpoint_that_cannot_be_read_says_why(name, cli):
    write, message = ODD[name]
    write()
    for command in ("fit", "test", "export"):
        assert message in cli.refusal(command, "--ckpt_path=odd.ckpt")
    with pytest.raises(UserError, match=message):
        lit_cs.load("odd.ckpt")


@pytest.mark.parametrize("option", ["network", "optimizer"])
@pytest.mark.parametrize("value", [{"class_path": "own_code.Net"}, "own_code.Net"], ids=["class_path", "string"])
def test_loading_imports_no_module_that_is_not_allowed(option, value, cli, monkeypatch):
    Path("own_code.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    edited(lambda entry: entry["config"]["model"]["init_args"].update({option: value}))
    for command in (["fit"], ["predict", "--input=x.csv"], ["export"]):
        assert "--allow_modules own_code" in cli.refusal(*command, "--ckpt_path=odd.ckpt")
    with pytest.raises(UserError, match="allow_modules"):
        lit_cs.load("odd.ckpt")
    assert not Path("imported").exists()


def test_flags_that_do_not_fit_the_checkpoint_are_refused(cli):
    flags = [f"--ckpt_path={SAMPLE}", f"--input={SAMPLE.parents[2] / 'loans.csv'}", "--model.network.hidden_sizes=[9]"]
    assert "do not fit the checkpoint" in cli.refusal("predict", *flags)
