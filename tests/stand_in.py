"""A device that computes on the CPU, but refuses what a GPU refuses: a mix with CPU tensors, and NumPy.

Run as a script with commands as JSON, since a backend cannot be taken out of a process again.
"""

import json
import sys
from pathlib import Path

import torch
from pytorch_lightning import Callback
from pytorch_lightning.accelerators import AcceleratorRegistry, CPUAccelerator
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from lit_cs.cli import main

_setup_privateuseone_for_python_backend("standin")
torch.standin.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
DEVICE, aten = torch.device("standin", 0), torch.ops.aten
COPIES = {aten.copy_, aten._to_copy, aten.to}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
WAITING = {aten._local_scalar_dense, aten.is_nonzero, aten.nonzero, aten.equal, aten.bincount, aten.masked_select}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        made = cls._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device=DEVICE
        )
        made.inner = inner
        return made

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return dispatch(operator, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        return self.inner.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        return self.detach().clone()

    def __repr__(self):
        return f"OnDevice({self.inner})"


def dispatch(operator, args, kwargs):
    kind, tensors = operator.overloadpacket, [one for one in tree_leaves((args, kwargs)) if torch.is_tensor(one)]
    held = {id(one.inner): one for one in tensors if isinstance(one, OnDevice)}
    target = kwargs.get("device")
    if not held and not (target and target.type == DEVICE.type):
        return operator(*args, **kwargs)
    # As on a GPU, a CPU tensor may be a scalar, or index one on the device.
    indices = [one for one in args[1] if one is not None] if kind in INDEXING else []
    strays = [one for one in tensors if type(one) is not OnDevice and one.dim() and all(one is not i for i in indices)]
    assert kind in COPIES or not (held and strays), f"{operator} mixes CPU and device tensors"
    leaves = (target and target.type == "cpu") or (kind is aten.copy_ and not isinstance(args[0], OnDevice))
    waits = leaves or kind in WAITING or any(index.dtype == torch.bool for index in indices)
    assert not (waits and NoWaiting.in_step), f"{operator} waits for the device in a training step"
    args, kwargs = tree_map_only(
        OnDevice, lambda one: one.inner, (args, kwargs | ({"device": "cpu"} if target else {}))
    )
    found = operator(*args, **kwargs)
    return found if leaves else tree_map(lambda one: wrapped(one, held), found)


def wrapped(value, held):
    if not torch.is_tensor(value):
        return value
    return held[id(value)] if id(value) in held else OnDevice(value)


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return dispatch(operator, args, kwargs or {})


# torch.tensor(..., device=) passes modes by.
kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")
kernels.impl(
    "empty_strided", lambda size, stride, dtype=None, **_: OnDevice(torch.empty_strided(size, stride, dtype=dtype))
)
kernels.impl("_copy_from", lambda source, target, non_blocking=False: (target.inner.copy_(source), target)[1])


class StandIn(CPUAccelerator):
    def setup_device(self, device):
        assert device == DEVICE


class NoWaiting(Callback):
    """Watches from an epoch's second step, as the first may move constants, to its last."""

    in_step, steps = False, 0

    def on_train_batch_end(self, trainer, *args):
        NoWaiting.in_step = not trainer.is_last_batch
        NoWaiting.steps += NoWaiting.in_step

    def on_exception(self, *args):
        NoWaiting.in_step = False


def files_for(recipe, output):
    if "--data.root=scans" in recipe:
        return ["--input=scans/images", f"--output={output}-masks"]
    source = "images" if "--data.root=images" in recipe else "loans.csv"
    reasons = ["--reasons=1"] * ("--data.path=loans.csv" in recipe)
    return [f"--input={source}", f"--output={output}.csv", *reasons]


if __name__ == "__main__":
    AcceleratorRegistry.register("standin", StandIn)
    strategy = {"class_path": "SingleDeviceStrategy", "init_args": {"device": str(DEVICE)}}
    flags = ["--trainer.accelerator=standin", f"--trainer.strategy={json.dumps(strategy)}"]
    flags += ["--trainer.callbacks=[__main__.NoWaiting]", "--trainer.inference_mode=false"]
    for number, recipe in enumerate(json.loads(sys.argv[1])):
        with Factories():
            main(["fit", *recipe, *flags, f"--trainer.default_root_dir=device/{number}"])
            (best,) = Path(f"device/{number}").glob("*/checkpoints/best.ckpt")
            main(["test", f"--ckpt_path={best}", *flags])
            main(["predict", f"--ckpt_path={best}", *flags, *files_for(recipe, f"device/{number}")])
    print(f"{NoWaiting.steps} steps did not wait")
