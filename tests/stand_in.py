"""A device that computes on the CPU, but refuses what a GPU refuses: a mix with CPU tensors, and NumPy.

As a script it runs every task as on a Mac, without float64. It needs a process of its own, since a backend cannot be
taken out again.
"""

import json
from contextlib import suppress
from pathlib import Path

import every_task
import torch
from pytorch_lightning import Callback
from pytorch_lightning.accelerators import AcceleratorRegistry, CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy, Strategy
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from lit_cs import metrics
from lit_cs._util.per_device import WITHOUT_FLOAT64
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
        refuse_float64("a new tensor", inner)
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

    def quantile(self, *args, **kwargs):
        """torch's own turns to float64 on every device but MPS."""
        return OnDevice(self.inner.quantile(*args, **kwargs))

    def __reduce_ex__(self, protocol):
        return self.inner.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        return self.detach().clone()

    def __repr__(self):
        return f"OnDevice({self.inner})"


def refuse_float64(what, tensor):
    if DEVICE.type in WITHOUT_FLOAT64:
        assert tensor.dtype != torch.float64, f"{what} takes float64, which this device lacks"


def refuse_waiting(what):
    assert not NoWaiting.in_step, f"{what} waits for the device in a training step"


def dispatch(operator, args, kwargs):
    kind = operator.overloadpacket
    tensors = list(tensors_in([*args, *kwargs.values()]))
    held = {id(one.inner): one for one in tensors if type(one) is OnDevice}
    target = kwargs.get("device")
    # As on a GPU, a CPU tensor may be a scalar, or index one on the device.
    indices = [one for one in args[1] if one is not None] if kind in INDEXING else []
    from_cpu = [one for one in tensors if type(one) is not OnDevice and (one.dim() or kind in COPIES)]
    strays = [one for one in from_cpu if all(one is not index for index in indices)]
    assert kind in COPIES or not (held and strays), f"{operator} mixes CPU and device tensors"
    leaves = (target and target.type == "cpu") or (kind is aten.copy_ and type(args[0]) is not OnDevice)
    arrives = from_cpu and (held or kind in COPIES)
    if leaves or arrives or kind in WAITING or any(index.dtype == torch.bool for index in indices):
        refuse_waiting(operator)
    kwargs = {name: unwrapped(value) for name, value in kwargs.items()} | ({"device": "cpu"} if target else {})
    found = operator(*unwrapped(args), **kwargs)
    if leaves:  # nor may the same call make a float64 of it: MPS then raises, or gives zeros
        refuse_float64(operator, found)
    return found if leaves else wrapped(found, held)


def tensors_in(values):
    for value in values:
        if isinstance(value, list | tuple):
            yield from tensors_in(value)
        elif isinstance(value, torch.Tensor):
            yield value


def unwrapped(value):
    if isinstance(value, list | tuple):
        return [unwrapped(one) for one in value]
    return value.inner if type(value) is OnDevice else value


def wrapped(value, held):
    if isinstance(value, list | tuple):
        return type(value)(wrapped(one, held) for one in value)
    if not isinstance(value, torch.Tensor):
        return value
    return held[id(value)] if id(value) in held else OnDevice(value)


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if OnDevice in types or (kwargs.get("device") and kwargs["device"].type == DEVICE.type):
            return dispatch(operator, args, kwargs)
        return operator(*args, **kwargs)


def copy_from(source, target, non_blocking=False):
    refuse_waiting("torch.tensor(..., device=)")
    target.inner.copy_(source)
    return target


# torch.tensor(..., device=) passes modes by.
kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")
kernels.impl(
    "empty_strided", lambda size, stride, dtype=None, **_: OnDevice(torch.empty_strided(size, stride, dtype=dtype))
)
kernels.impl("_copy_from", copy_from)


class StandIn(CPUAccelerator):
    def setup_device(self, device):
        assert device == DEVICE

    @staticmethod
    def get_parallel_devices(devices):
        return [DEVICE] * devices


class NoWaiting(Callback):
    """Watches from an epoch's second step, as the first may move constants, to its last."""

    in_step, steps = False, 0

    def on_train_batch_end(self, trainer, *args):
        NoWaiting.in_step = not trainer.is_last_batch
        NoWaiting.steps += NoWaiting.in_step

    def on_exception(self, *args):
        NoWaiting.in_step = False


def batch_to_device(*args, transfer=Strategy.batch_to_device, **kwargs):
    """The one copy that a step may make."""
    in_step = NoWaiting.in_step
    NoWaiting.in_step = False
    batch = transfer(*args, **kwargs)
    NoWaiting.in_step = in_step
    return batch


Strategy.batch_to_device = batch_to_device
AcceleratorRegistry.register("standin", StandIn)
FLAGS = ["--trainer.accelerator=standin", "--trainer.inference_mode=false", "--trainer.enable_progress_bar=false"]
WATCHED = f"--trainer.callbacks=[{__name__}.NoWaiting]"
ALONE = {"class_path": "SingleDeviceStrategy", "init_args": {"device": str(DEVICE)}}


def check_metrics():
    """Moved with a module of the user's, and then used in its steps."""
    y, weight, probabilities = torch.arange(9) % 3, torch.rand(9), torch.rand(9, 3).softmax(1)
    of_classes = [metrics.BalancedAccuracy(num_classes=3), metrics.Savings(num_classes=3), metrics.Brier()]
    of_classes += [metrics.LogLoss(), metrics.AUROC()]
    of_numbers = [metrics.RMSE(), metrics.BalancedMAE(), metrics.RangeMAE(ranges=[[0, 1]])]
    for group, predicted in ((of_classes, probabilities), (of_numbers, torch.rand(9))):
        for metric in group:
            expected = metric(predicted, y, weight)
            torch.nn.ModuleList([metric]).to(DEVICE)
            metric(predicted.to(DEVICE), y.to(DEVICE), weight.to(DEVICE))
            assert_close(metric.compute().cpu(), expected.float())


def check_a_float64_checkpoint(flags):
    main(["fit", *every_task.RECIPES["regressor"], *every_task.EXACT, "--trainer.default_root_dir=float64"])
    (best,) = Path("float64").glob("*/checkpoints/best.ckpt")
    predict = ["predict", f"--ckpt_path={best}", "--input=loans.csv", *flags]
    with Factories():
        main([*predict, "--trainer.precision=32", "--output=float64.csv"])
        with suppress(SystemExit):
            main(predict)


def run_everything():
    flags = [*FLAGS, f"--trainer.strategy={json.dumps(ALONE)}"]
    check_a_float64_checkpoint(flags)
    with Factories():
        for name, recipe in every_task.RECIPES.items():
            # Without float64, that target is standardized on the CPU in each step.
            watched = [] if name == "far from 0" else [WATCHED]
            main(["fit", *recipe, *flags, *watched, f"--trainer.default_root_dir=device/{name}"])
            (best,) = Path("device", name).glob("*/checkpoints/best.ckpt")
            main(["predict", f"--ckpt_path={best}", *flags, *every_task.files_for(name, f"device/{name}")])
        blend, monotone = (next(Path("device", name).glob("*/checkpoints/best.ckpt")) for name in ("blend", "monotone"))
        main(["test", f"--ckpt_path={blend}", f"--against={monotone}", "--by=[region]", "--output=tested", *flags])
        for name, script in every_task.SCRIPTS.items():
            options = {"accelerator": "standin", "strategy": SingleDeviceStrategy(DEVICE), "inference_mode": False}
            script(callbacks=[NoWaiting()], **options).to_pickle(f"device/{name}.pickle")
        check_metrics()


if __name__ == "__main__":
    WITHOUT_FLOAT64.add(DEVICE.type)
    run_everything()
    print(f"{NoWaiting.steps} steps did not wait", flush=True)
