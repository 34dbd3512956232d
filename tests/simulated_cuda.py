"""CUDA's rules, imposed on a machine that has only a CPU.

Within ``with SimulatedCuda() as cuda:``, "cuda" is a device. Its tensors are CPU tensors whose
storage is in a set. Two layers keep up the pretence:

- `_Facade` sees Python's calls. It answers questions about devices and carries out transfers.
- `_Kernels` sees the operators that these calls run, those of backward passes too. It refuses to
  mix devices, counts waits, notes non-deterministic operators, and sorts as CUDA does.

Speed, memory, rounding, `torch.compile` and other threads are not simulated. In a backward pass
operators are counted, but their devices are not checked.
"""

import sys
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_RealGenerator = torch.Generator

# Calls whose inner workings torch itself keeps on the right devices.
_TRUSTED = {"backward", "grad", "__deepcopy__", "__repr__", "__format__"}
_COPIES = {"copy", "_foreach_copy", "set"}
_INDEXING = {"index", "index_put", "_index_put_impl"}
# Besides the pointwise operators, these take a single number from the host as a tensor.
_TAKE_SCALARS = ("fill", "masked_fill", "index_fill", "where", "_foreach", "_fused", *_INDEXING)
_READS = {"item", "is_nonzero", "_linalg_check_errors"}
_READ_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# As listed under torch.use_deterministic_algorithms. They add floats in no fixed order.
_UNORDERED = {"index_add", "index_reduce", "scatter_add", "scatter_reduce", "cumsum", "bincount"}


class SimulatedCuda(ExitStack):
    """A context in which there is one GPU.

    Attributes
    ----------
    waits : Counter
        How often each line of code made the host wait for the device.
    nondeterministic : Counter
        How often each line ran each operator whose result on CUDA differs from run to run.
    """

    def __init__(self):
        super().__init__()
        self.waits, self.nondeterministic = Counter(), Counter()
        self._storages = weakref.WeakSet()
        # About the present call: whether it makes tensors on the device, and may mix devices.
        self.makes_on_device = self.is_trusted = False

    def __enter__(self):
        self.enter_context(patch("torch.cuda.device_count", lambda: 1))
        for name, module in list(sys.modules.items()):
            is_ours = name == "torch" or name.startswith("sklearn_grf")
            if is_ours and vars(module).get("Generator") is _RealGenerator:
                self.enter_context(patch.object(module, "Generator", _Generator))
        self.enter_context(_Facade(self))
        self.enter_context(_Kernels(self))
        return self

    def holds(self, tensor):
        """Return whether a tensor is on the device."""
        return _storage(tensor) in self._storages

    def place(self, tensor, on_device):
        """Declare where a tensor is, and with it all its views."""
        (self._storages.add if on_device else self._storages.discard)(_storage(tensor))
        return tensor

    def wait(self):
        self.waits[_caller()] += 1

    @contextmanager
    def call(self, makes_on_device, is_trusted):
        earlier = self.makes_on_device, self.is_trusted
        self.makes_on_device, self.is_trusted = makes_on_device, is_trusted
        try:
            yield
        finally:
            self.makes_on_device, self.is_trusted = earlier


class _AnyGenerator(type(_RealGenerator)):
    def __instancecheck__(cls, instance):
        return isinstance(instance, _RealGenerator)


class _Generator(_RealGenerator, metaclass=_AnyGenerator):
    """A generator of the CPU that remembers which device it was asked for."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = torch.device(device)

    @property
    def device(self):
        return self._device

    def __reduce__(self):
        return _Generator, (self._device,), super().__reduce__()[2]


class _Facade(TorchFunctionMode):
    def __init__(self, cuda):
        super().__init__()
        self.cuda = cuda

    def __torch_function__(self, function, types, args=(), kwargs=None):
        cuda, name, kwargs = self.cuda, function.__name__, dict(kwargs or {})
        if name == "__get__":
            return self.attribute(function, args[0])
        if name in ("_parse_to", "__set__") or "meta" in str(kwargs.get("device")):
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.convert(name, args[0], [*args[1:], *kwargs.values()], kwargs.get("copy"))

        given = _tensors([args, list(kwargs.values())])
        on_device = any(map(cuda.holds, given[:1] if name.endswith("item__") else given))
        if on_device and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        if on_device and name == "tolist":
            cuda.wait()
        if (device := kwargs.get("device")) is not None:
            on_device, kwargs["device"] = torch.device(device).type == "cuda", "cpu"
        if (generator := kwargs.get("generator")) and on_device != (
            generator.device.type == "cuda"
        ):
            raise RuntimeError(f"{name} got a generator of another device than its result's.")
        if name in ("tensor", "as_tensor", "asarray", "new_tensor"):
            source = args[name == "new_tensor"]
            was_on_device = isinstance(source, Tensor) and cuda.holds(source)
            with cuda.call(was_on_device, is_trusted=True):
                return self.transfer(function(*args, **kwargs), was_on_device, on_device)

        with cuda.call(on_device, name in _TRUSTED):
            result = function(*args, **kwargs)
        if name == "grad":
            for gradient, wrt in zip(result, _tensors([args[1]]), strict=True):
                if gradient is not None:
                    cuda.place(gradient, cuda.holds(wrt))
        if name == "__deepcopy__" or device is not None:
            for tensor in _tensors([result]):
                cuda.place(tensor, on_device)
        return result

    def attribute(self, getter, tensor):
        name, value = getter.__self__.__name__, getter(tensor)
        if name == "grad" and value is not None:
            return self.cuda.place(value, self.cuda.holds(tensor))
        pretended = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}
        return pretended[name] if name in pretended and self.cuda.holds(tensor) else value

    def convert(self, name, tensor, targets, copy):
        was_on_device = self.cuda.holds(tensor)
        on_device, dtype = name == "cuda" or (was_on_device and name != "cpu"), tensor.dtype
        for target in targets:
            if isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, Tensor):
                on_device, dtype = self.cuda.holds(target), target.dtype
            elif isinstance(target, str | torch.device):
                if torch.device(target).type == "meta":
                    return tensor.to(*targets[:2])
                on_device = torch.device(target).type == "cuda"
        with self.cuda.call(was_on_device, is_trusted=True):
            return self.transfer(tensor.to(dtype, copy=bool(copy)), was_on_device, on_device)

    def transfer(self, tensor, was_on_device, on_device):
        if was_on_device == on_device:
            return tensor
        self.cuda.wait()
        return self.cuda.place(tensor.clone(), on_device)


class _Kernels(TorchDispatchMode):
    def __init__(self, cuda):
        super().__init__()
        self.cuda = cuda

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        cuda, kwargs = self.cuda, kwargs or {}
        name = operator.overloadpacket.__name__.removesuffix("_")
        given = _tensors([args, list(kwargs.values())])
        if on_device := any(map(cuda.holds, given)):
            self.inspect(operator, name, args, kwargs, given)
        result = operator(*args, **kwargs)
        if on_device and name == "sort" and args[0].is_floating_point():
            result = _signed_nans_first(operator, args, kwargs, *result)
        if on_device or cuda.makes_on_device:
            # Python's numbers and lists arrive through lift_fresh, which returns its argument.
            old = [] if name == "lift_fresh" else list(map(_storage, given))
            for tensor in _tensors([result]):
                if not any(_storage(tensor) is each for each in old):
                    cuda.place(tensor, True)
            if name == "lift_fresh" and result.dim():
                cuda.wait()
        return result

    def inspect(self, operator, name, args, kwargs, given):
        cuda = self.cuda
        on_host = [tensor for tensor in given if not cuda.holds(tensor)]
        indices = _tensors([args[1]]) if name in _INDEXING else []
        if name in _INDEXING:
            waits = any(index.dtype == torch.bool or not cuda.holds(index) for index in indices)
        elif name in _COPIES:
            waits = bool(on_host) and name != "set"
        else:
            reads = name in _READS or _READ_TAGS.intersection(operator.tags)
            waits = reads and kwargs.get("output_size") is None
        if waits:
            cuda.wait()
        adds = name in _UNORDERED and not {"amax", "amin"} & {a for a in args if isinstance(a, str)}
        if adds and any(tensor.is_floating_point() for tensor in given):
            cuda.nondeterministic[f"{name} at {_caller()}"] += 1

        if cuda.is_trusted or name in _COPIES:
            return
        takes_scalars = torch.Tag.pointwise in operator.tags or name.startswith(_TAKE_SCALARS)
        is_result_where_first_is = operator._schema.is_mutable or name in _INDEXING
        for tensor in on_host:
            is_allowed = any(tensor is i for i in indices) or (takes_scalars and not tensor.dim())
            if not is_allowed or (is_result_where_first_is and tensor is given[0]):
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two "
                    f"devices, cuda:0 and cpu! (in {name})"
                )


def _signed_nans_first(operator, args, kwargs, values, indices):
    """Reorder a sort as one by the floats' bits would, in which -NaN lies below -inf."""
    names = [argument.name for argument in operator._schema.arguments]
    options = dict(zip(names, args, strict=False)) | kwargs
    dim, is_lowest = options.get("dim", -1), values.isnan() & values.signbit()
    order = (is_lowest == options.get("descending", False)).argsort(dim=dim, stable=True)
    return values.gather(dim, order), indices.gather(dim, order)


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def _tensors(items):
    found = []
    for item in items:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, list | tuple):
            found += _tensors(item)
    return found


def _caller():
    """Return the innermost line that belongs to the package or to a test."""
    frame = sys._getframe()
    while frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("sklearn_grf") or module.rpartition(".")[2].startswith("test_"):
            break
        frame = frame.f_back
    return f"{module}:{frame.f_lineno}"
