"""NCCL's rules for a collective's tensors, checked over gloo, which takes more."""

import io
import pickle
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import torch
import torch.distributed as dist

DTYPES = {torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64}
DTYPES |= {torch.float16, torch.bfloat16, torch.float32, torch.float64}
OF_TENSORS = ("all_reduce", "broadcast", "all_gather", "all_gather_into_tensor", "reduce", "gather", "scatter")
OF_OBJECTS = ("all_gather_object", "broadcast_object_list", "gather_object", "scatter_object_list")


class _OnlyCpuTensors(pickle.Pickler):
    def persistent_id(self, value):
        if isinstance(value, torch.Tensor):
            assert value.is_cpu, "a pickled tensor would be unpickled on its sender's GPU"
            return "tensor"
        return None


@contextmanager
def rules_of_nccl(device):
    """Gives the list of the calls, which must end the same in all processes: NCCL hangs where it is not."""
    calls = []

    def of_tensors(name, collective, *args, **kwargs):
        parts = [part for one in [*args, *kwargs.values()] for part in (one if isinstance(one, list) else [one])]
        for tensor in filter(torch.is_tensor, parts):
            assert tensor.device.type == device, f"{name} of a tensor on {tensor.device}"
            assert tensor.is_contiguous(), f"{name} of a tensor that is not contiguous"
            assert tensor.dtype in DTYPES, f"{name} of {tensor.dtype}"
            calls.append((name, tuple(tensor.shape), str(tensor.dtype)))
        return collective(*args, **kwargs)

    def of_objects(name, collective, *args, **kwargs):
        _OnlyCpuTensors(io.BytesIO()).dump(args)
        calls.append((name,))
        return collective(*args, **kwargs)

    with ExitStack() as patches:
        for names, check in ((OF_TENSORS, of_tensors), (OF_OBJECTS, of_objects)):
            for name in names:
                patches.enter_context(mock.patch.object(dist, name, partial(check, name, getattr(dist, name))))
        yield calls
    of_each = [None] * dist.get_world_size()
    dist.all_gather_object(of_each, calls)
    assert all(other == calls for other in of_each), "the processes made different collectives"
