"""Writing one graph as ONNX, and checking the file against the module that it came from."""

import logging
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import onnxscript  # noqa: F401 (Torch would miss it only after tracing.)
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import Tensor

from harken.errors import HarkenError
from harken.export.layouts import Graph

_TRACED = {"batch": 2, "frames": 203}
_CHECKED = ({"batch": 1, "frames": 77}, {"batch": 3, "frames": 350})
_OPSET = 18
_LARGEST_FILE = 1.8e9  # Protocol buffers end at 2 GiB. Past this the weights get a file of their own.
# Of an output's root mean square error, against its standard deviation.
_TOLERANCE, _INT8_TOLERANCE, _ANY_FINITE = 1e-3, 0.5, 1e30


def write_graph(graph: Graph, path: Path, int8: bool) -> None:
    with _quietly(), torch.no_grad():
        free = torch.export.Dim.DYNAMIC
        shapes = [
            {axis: free for axis, size in enumerate(each.shape) if isinstance(size, str)}
            for each in graph.inputs
        ]
        program = torch.onnx.export(
            _Positional(graph.module).eval(),
            (_example(graph, _TRACED),),
            dynamic_shapes=(shapes,),
            input_names=[each.name for each in graph.inputs],
            opset_version=_OPSET,
            verbose=False,
        )
        assert program is not None
        exported = program.model
        for node in exported.graph.all_nodes():
            node.metadata_props.clear()  # They hold the paths of this machine.
        exported.graph.metadata_props.clear()
        exported.metadata_props.update({name: str(value) for name, value in graph.metadata.items()})
        size = sum(
            each.const_value.nbytes for each in exported.graph.initializers.values() if each.const_value
        )
        if not int8:
            program.save(path, external_data=size > _LARGEST_FILE)
            return
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            program.save(whole := Path(scratch, "float32.onnx"), external_data=size > _LARGEST_FILE)
            # Seven bits, because without VNNI sums of eight overflow.
            quantize_dynamic(
                whole, path, ["MatMul"], per_channel=True, reduce_range=True, weight_type=QuantType.QInt8
            )


def check_graph(graph: Graph, path: Path, int8: bool, has_speech: bool) -> float:
    """The largest relative error, at batch sizes and lengths other than the traced ones.

    The inputs are noise, on which a deep model can magnify int8's rounding. So any speech decides.
    """
    tolerance = _TOLERANCE if not int8 else _ANY_FINITE if has_speech else _INT8_TOLERANCE
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()  # Its default ignores --threads and CPU quotas.
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    worst = 0.0
    for sizes in _CHECKED:
        inputs = _example(graph, sizes)
        names = [each.name for each in session.get_inputs()]
        found = session.run(None, {name: values.numpy() for name, values in zip(names, inputs, strict=True)})
        with torch.no_grad():
            expected = graph.module(*inputs)
        for theirs, ours in zip(found, [expected] if isinstance(expected, Tensor) else expected, strict=True):
            error = np.inf
            if theirs.shape == ours.shape:
                error = np.sqrt(np.mean((theirs - ours.numpy()) ** 2)) / max(ours.numpy().std(), 1e-3)
            if not error <= tolerance:
                remedy = " Give --check CORPUS to judge it on speech, or leave out --int8." * int8
                raise HarkenError(
                    f"{path.name} differs from the model by {error:.1%}, so nothing is exported.{remedy}"
                )
            worst = max(worst, float(error))
    return worst


def _example(graph: Graph, sizes: Mapping[str, int]) -> list[Tensor]:
    random, inputs = torch.Generator().manual_seed(sizes["frames"]), []
    for name, shape, dtype in graph.inputs:
        values = torch.randn(
            [sizes[size] if isinstance(size, str) else size for size in shape], generator=random
        )
        if name == "lengths":
            values = sizes["frames"] - 31 * torch.arange(len(values))
        elif name == "features":
            values = 3 * values - 6  # About as speech has them.
        elif name == "labels":
            values = values > 0
        elif name == "state" or not dtype.is_floating_point:
            values = 0 * values
        inputs.append(values.to(dtype))
    return inputs


class _Positional(torch.nn.Module):
    """Takes its inputs as one list, however many there are."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: list[Tensor]) -> object:
        return self.module(*inputs)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter and the quantiser talk of their own workings, which a user can do nothing about."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
