"""Our MLP as an ONNX file in ML-Agents' format 3, at the opset of Unity's own models."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from rlcourse.base.arrays import State
from rlcourse.envs.arenas import Behaviour
from rlcourse.networks.normalizer import CLIP, EPSILON

OPSET, IR_VERSION = 9, 4


def write(model: State, activation: str, behaviour: Behaviour) -> bytes:
    """`model` is an agent's state."""
    nodes, constants = list[Any](), list[Any]()

    def constant(values: Any, kind: type = np.float32) -> str:
        constants.append(numpy_helper.from_array(np.asarray(values, kind), f"constant_{len(constants)}"))
        return str(constants[-1].name)

    def node(operator: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [name or f"node_{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    sensors = {f"obs_{index}": size for index, size in enumerate(behaviour.sensors)}
    x = node("Concat", *sensors, axis=1)
    if "products" in model:
        x = node("Pad", x, pads=[0, 0, 0, 1], value=1.0)  # the last column stands for 1
        sides = model["products"].T % (sum(behaviour.sensors) + 1)
        x = node("Mul", *(node("Gather", x, constant(side, np.int64), axis=1) for side in sides))
    if model["normalizer"].size:
        mean, variance, _ = model["normalizer"][:, : model["weights/actor.0.weight"].shape[1]]
        scaled = node("Div", node("Sub", x, constant(mean)), constant(np.sqrt(variance + EPSILON)))
        x = node("Clip", scaled, min=-CLIP, max=CLIP)
    for layer in range(0, sum(name.startswith("weights/actor.") for name in model), 2):
        weight, bias = (constant(model[f"weights/actor.{layer}.{kind}"]) for kind in ("weight", "bias"))
        x = node("Gemm", node(activation.title(), x) if layer else x, weight, bias, transB=1)
    x = node("Slice", x, axes=[1], starts=[0], ends=[sum(behaviour.branches)])  # without any spare outputs
    forbidden = node("Mul", node("Sub", "action_masks", constant(1)), constant(1e8))
    logits = node("Add", node("Mul", x, "action_masks"), forbidden)
    sampled, likeliest = [], []
    for size, end in zip(behaviour.branches, np.cumsum(behaviour.branches).tolist(), strict=True):
        chances = node("Softmax", node("Slice", logits, axes=[1], starts=[end - size], ends=[end]), axis=1)
        sampled.append(node("Multinomial", node("Log", chances), dtype=TensorProto.INT64, sample_size=1))
        likeliest.append(node("ArgMax", chances, axis=1, keepdims=1))

    facts: dict[str, Any] = {
        "version_number": [3],
        "memory_size": [0],
        "discrete_action_output_shape": [behaviour.branches],
    }
    outputs = [
        helper.make_tensor_value_info(node("Identity", constant(value), name=name), TensorProto.FLOAT, np.shape(value))
        for name, value in facts.items()
    ]
    for name, choices in [("discrete_actions", sampled), ("deterministic_discrete_actions", likeliest)]:
        node("Concat", *choices, axis=1, name=name)
        outputs.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", len(choices)]))
    sizes = sensors | {"action_masks": sum(behaviour.branches)}
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", size]) for name, size in sizes.items()]
    graph = helper.make_graph(nodes, behaviour.name, inputs, outputs, constants)
    versions = {"ir_version": IR_VERSION, "opset_imports": [helper.make_opsetid("", OPSET)]}
    return bytes(helper.make_model(graph, producer_name="rlcourse", **versions).SerializeToString())
