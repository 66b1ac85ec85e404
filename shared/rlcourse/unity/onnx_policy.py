"""Playing an ONNX file of ML-Agents: the current format 3, or Unity's older format 2."""

from pathlib import Path
from typing import Any

import numpy as np

from rlcourse.base import extras
from rlcourse.base.arrays import Array
from rlcourse.base.errors import BadInput
from rlcourse.envs.arenas import BEHAVIOURS, Behaviour
from rlcourse.networks.distributions import Categorical

MAX_BYTES = 500 * 10**6


class OnnxPolicy:
    """Actions are sampled here, from the file's log-probabilities, so that a seed repeats a score."""

    def __init__(self, content: bytes, origin: object, wanted: Behaviour | None = None) -> None:
        """With no game `wanted`, the file's shapes tell which it plays."""
        extras.require("onnx")
        try:
            self._session, self._logits = _session(content)
            sizes = {each.name: each.shape[-1] for each in self._session.get_inputs()}
            self._memory_size, self._masks = sizes.pop("recurrent_in", 0), sizes.pop("action_masks", 0)
            self._sensors = dict(sorted(sizes.items(), key=lambda item: (len(item[0]), item[0])))
            features = sum(self._sensors.values())
        except Exception as error:  # each of the two libraries has many kinds
            raise BadInput(f"{origin} is not an ONNX file of ML-Agents: {str(error)[:200]}") from None
        games = [wanted] if wanted else list(BEHAVIOURS.values())
        fitting = [game for game in games if (sum(game.sensors), sum(game.branches)) == (features, self._masks)]
        if not fitting:
            needs = "; ".join(f"{game.name} has {sum(game.sensors)} and {sum(game.branches)}" for game in games)
            raise BadInput(f"{origin} takes {features} observations and has {self._masks} action options. {needs}.")
        self.behaviour = fitting[0]
        self._distribution = Categorical(np.cumsum([0, *self.behaviour.branches]))
        self._memory = np.zeros((0, 1, self._memory_size), np.float32)
        try:
            trial = self.logits(np.zeros((2, features), np.float32))
        except Exception as error:
            raise BadInput(f"{origin} cannot be played: {str(error)[:200]}") from None
        if trial.shape != (2, self._masks) or np.isnan(trial).any():
            raise BadInput(f"{origin} does not give {self._masks} log-probabilities of actions for each agent.")
        self._memory = self._memory[:0]

    @classmethod
    def load(cls, path: Path, wanted: Behaviour | None = None) -> "OnnxPolicy":
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise BadInput(f"{path} is missing, or larger than {MAX_BYTES // 10**6} MB.")
        return cls(path.read_bytes(), path, wanted)

    def act(self, observations: Array, rng: np.random.Generator | None = None) -> Array:
        actions = self._distribution.empty_actions(len(observations))
        self._distribution.sample(self.logits(observations), self._distribution.noise(rng, len(actions)), actions)
        return actions

    def forget(self, ended: Array) -> None:
        self._memory[np.flatnonzero(ended[: len(self._memory)])] = 0

    def logits(self, observations: Array) -> Array:
        rows, edges = len(observations), np.cumsum(list(self._sensors.values()))[:-1]
        inputs = dict(zip(self._sensors, np.split(observations, edges, axis=1), strict=True))
        inputs["action_masks"] = np.ones((rows, self._masks), np.float32)
        if not self._memory_size:
            return np.hstack(self._session.run(self._logits, inputs))
        inputs["recurrent_in"] = np.pad(self._memory[:rows], [(0, max(rows - len(self._memory), 0)), (0, 0), (0, 0)])
        *logits, self._memory = self._session.run([*self._logits, "recurrent_out"], inputs)
        return np.hstack(logits)


def _session(content: bytes) -> tuple[Any, list[str]]:
    """The session, and the names of its log-probabilities."""
    import onnx
    import onnxruntime

    model = onnx.load_from_string(content)
    graph = model.graph
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors):
        raise ValueError("its weights are in another file")
    if model.functions or any(node.op_type in ("Loop", "Scan", "If") for node in graph.node):
        raise ValueError("it holds loops or branches")
    if "discrete_actions" not in [output.name for output in graph.output]:
        raise ValueError("it has no output named discrete_actions")
    draws = [node.input[0] for node in graph.node if node.op_type == "Multinomial"]  # none in format 2
    graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in draws)
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session, draws or ["discrete_actions"]
