"""This module keeps the graph that ``torch.export`` traces as a list of tensor operations in JSON, and runs it.

``torch.export.load`` is not used, since it unpickles parts of its file and evaluates text as Python.
"""

import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import numpy as np
import torch

from cohortrisk.core.errors import InputError

# The graph is traced for this many people, whose intermediate results stay in the processor's cache.
BATCH = 1024
# torch's core and element-wise operations are allowed, and so are these. Some others can read or write files.
_ALSO_ALLOWED = """
    __and__ __invert__ __or__ _native_batch_norm_legit_no_training _unsafe_view adaptive_avg_pool1d
    adaptive_max_pool1d alpha_dropout avg_pool1d batch_norm bilinear chunk column_stack concat contiguous conv1d
    conv2d cumprod detach dropout einsum expand_as eye feature_dropout flatten full_like glu group_norm gru hardswish
    hstack instance_norm layer_norm lift_fresh lift_fresh_copy linalg_vector_norm linear log_sigmoid log_softmax
    logsumexp lstm masked_fill matmul max_pool1d max_pool2d median movedim mv narrow new_full new_ones new_zeros norm
    numpy_T one_hot ones ones_like outer pad prelu relu6 repeat_interleave reshape rms_norm rnn_relu rnn_tanh rsub
    scaled_dot_product_attention softmax softplus split split_with_sizes square stack std swapaxes t tensordot tile to
    transpose tril triu type_as unbind unflatten view_as zeros zeros_like
""".split()  # noqa: SIM905
_SETTINGS = (torch.dtype, torch.layout, torch.memory_format)


class Operation(TypedDict):
    """An ``Operation`` calls one of torch's ATen operators, and keeps the result under ``name``."""

    name: str
    operator: str
    args: list[Any]
    kwargs: dict[str, Any]


class Program(TypedDict):
    """A ``Program`` names its input and its output, and lists the operations between them."""

    input: str
    operations: list[Operation]
    output: str


def _encode(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_encode(each) for each in value]
    if isinstance(value, torch.fx.Node):
        return {"result": value.name}
    if isinstance(value, _SETTINGS):
        is_float = isinstance(value, torch.dtype) and value.is_floating_point
        return {"setting": "float64" if is_float else str(value).removeprefix("torch.")}
    return {"device": "cpu"} if isinstance(value, torch.device) else value


def _decode(value: Any, results: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return [_decode(each, results) for each in value]
    if not isinstance(value, dict):
        return value
    if "result" in value:
        return results[value["result"]]
    if "device" in value:
        return torch.device("cpu")
    if not isinstance(setting := vars(torch).get(value["setting"]), _SETTINGS):
        raise ValueError(f"{value['setting']!r} is no setting of a tensor")
    return setting


def _operator(source: str, name: str) -> Callable[..., Any]:
    if name == "getitem":
        return operator.getitem
    namespace, family, overload = [*name.split("."), "", ""][:3]
    found = getattr(getattr(torch.ops.aten, family, None), overload, None)
    # An operation is allowed in all its forms, the one that works in place included.
    plain = family if family.endswith("__") else family.removesuffix("_")
    forms: Any = getattr(torch.ops.aten, plain, None)
    is_known = isinstance(forms, torch._ops.OpOverloadPacket)
    tags = {tag for form in forms.overloads() for tag in getattr(forms, form).tags} if is_known else set()
    is_allowed = plain in _ALSO_ALLOWED or tags & {torch.Tag.core, torch.Tag.pointwise}
    if namespace != "aten" or not isinstance(found, torch._ops.OpOverload) or not is_allowed:
        raise InputError(
            f"{source}: uses the operation {name!r}, which a model folder may not run. "
            "Write the module without it, or add it to cohortrisk as a plugin."
        )
    return found


def trace(module: torch.nn.Module, example: torch.Tensor) -> tuple[Program, dict[str, np.ndarray]]:
    """Give the program and the weights of a module in float64. ``example`` has the shape (``BATCH``, inputs).

    In float32, the rounding of a person's score would depend on how many others were in the batch.
    """
    with warnings.catch_warnings():
        # torch's own recurrent layers cause this warning, though they are traced rightly.
        warnings.filterwarnings("ignore", r"The tensor attributes? \S*_flat_weights")
        exported = torch.export.export(module, (example,), strict=False)
    signature, tensors = exported.graph_signature, {**exported.state_dict, **exported.constants}
    weights = {}
    for spec in signature.input_specs:
        if spec.target:
            tensor: Any = tensors[spec.target]
            weights[spec.arg.name] = (tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True)
    operations = [
        Operation(
            name=node.name,
            operator="getitem" if node.target is operator.getitem else str(node.target),
            args=_encode(node.args),
            kwargs={name: _encode(value) for name, value in node.kwargs.items()},
        )
        for node in exported.graph.nodes
        if node.op == "call_function" and str(node.target) != "aten._assert_tensor_metadata.default"
    ]
    first, last = str(signature.user_inputs[0]), str(signature.user_outputs[0])
    return Program(input=first, operations=operations, output=last), weights


class Runner:
    """A ``Runner`` gives the scores of a program for float64 inputs of shape (people, inputs)."""

    def __init__(self, source: str, program: Program, weights: Mapping[str, np.ndarray]) -> None:
        self._program = program
        self._operators = [_operator(source, operation["operator"]) for operation in program["operations"]]
        self._weights = {name: torch.tensor(values) for name, values in weights.items()}

    def _run(self, batch: np.ndarray) -> np.ndarray:
        results = self._weights | {self._program["input"]: torch.from_numpy(batch)}
        for operation, function in zip(self._program["operations"], self._operators, strict=True):
            keywords = {name: _decode(value, results) for name, value in operation["kwargs"].items()}
            results[operation["name"]] = function(*_decode(operation["args"], results), **keywords)
        return results[self._program["output"]].reshape(BATCH).numpy()

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        scores = np.empty(len(inputs))
        for start in range(0, len(inputs), BATCH):
            some = inputs[start : start + BATCH]
            # The last batch is made whole by repeating its people.
            scores[start : start + BATCH] = self._run(np.resize(some, (BATCH, some.shape[1])))[: len(some)]
        return scores
