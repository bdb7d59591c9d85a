"""The `network` step of a suite: build a small network, train it, and hold it to the reference."""

from dataclasses import MISSING, fields
from typing import Annotated, Any, Literal

from msgspec import Meta, structs

from nd4py.core import network
from nd4py.core.errors import OpError
from nd4py.core.network.layers import Layer
from nd4py.suites.model.spec import Amount, Count, DTypeName, Size, Spec

_KINDS: dict[str, Any] = {
    "convolution": network.Convolution,
    "max_pooling": network.MaxPooling,
    "average_pooling": network.AveragePooling,
    "batch_norm": network.BatchNorm,
    "dense": network.Dense,
}


class LayerSpec(Spec, kw_only=True):
    """One layer. A key that its kind does not have is an error."""

    kind: Literal["convolution", "max_pooling", "average_pooling", "batch_norm", "dense"]
    """What the layer computes."""
    channels: Count | None = None
    """Of a convolution's output."""
    width: Count | None = None
    """Of a dense layer's output."""
    kernel: tuple[Count, ...] | None = None
    """The height and width of a window; [2, 2] by default."""
    stride: tuple[Count, ...] | None = None
    """The distance between windows; [1, 1] by default."""
    padding: Literal["same", "valid"] | None = None
    """`same` by default."""
    activation: Literal["none", "tanh", "relu"] | None = None
    """Applied to the layer's output; none by default."""
    epsilon: Amount | None = None
    """What batch norm adds to the variance; 0.001 by default."""
    decay: Amount | None = None
    """The share of its running statistics that batch norm keeps at each fit; 0.9 by default."""

    def problems(self) -> list[tuple[str, str]]:
        known, given = {field.name: field for field in fields(_KINDS[self.kind])}, self._settings()
        found = [(key, f"a {self.kind} layer has no {key}") for key in given if key not in known]
        needed = [key for key in known if known[key].default is MISSING and key not in given]
        found += [("", f"a {self.kind} layer needs {key}") for key in needed]
        try:
            if not found:
                self.layer()
        except OpError as error:
            found.append(("", str(error)))
        return found

    def layer(self) -> Layer:
        return _KINDS[self.kind](**self._settings())

    def _settings(self) -> dict[str, Any]:
        keys = self.given(*self.__struct_fields__)
        return {key: value for key, value in structs.asdict(self).items() if key in keys[1:]}


class Limits(Spec, kw_only=True):
    """The largest absolute difference from the float64 reference network."""

    inference: Amount
    """Of the output in inference mode."""
    training: Amount
    """Of the output in training mode."""
    scores: Amount
    """Of each score."""
    parameters: Amount
    """Of any parameter."""
    updates: dict[str, Amount] = {}  # noqa: RUF012 (msgspec copies it)
    """The relative error of final minus initial, in the Euclidean norm: by name, or for `all`."""
    row_sums: Amount = 1e-6
    """How far from 1 a row of probabilities may sum."""


class NetworkStep(Spec, kw_only=True):
    """Trains a network on one batch, beside a float64 reference network.

    It saves the arrays `inference` and `training` (the outputs afterwards in each mode), `scores`
    (of each fit, then afterwards in training and in inference mode), each parameter (`W0`, `b0`,
    ...) and `update_norms` (how far each parameter moved).
    """

    features: str
    """The named array with one example in each row."""
    labels: str
    """The named array of one-hot labels."""
    input_shape: tuple[Count, ...]
    """The shape of one example."""
    layers: tuple[LayerSpec, ...]
    """In order. The last is dense, and a softmax follows it."""
    limits: dict[Literal["float64", "float32", "float16", "bfloat16"], Limits]
    """For each dtype that the network may have, how close it must come to the reference."""
    dtype: DTypeName | None = None
    """Of parameters, activations and gradients. Without it, the process-wide default."""
    seed: Annotated[Size, Meta(lt=2**32)] = 0
    """Of the initial weights."""
    learning_rate: Amount = 0.01
    """Of plain SGD."""
    fits: Count = 1
    """The number of steps."""
    score_falls: bool = False
    """Demands that each fit lowers the training-mode score."""

    def problems(self) -> list[tuple[str, str]]:
        found = []
        if not self.layers or self.layers[-1].kind != "dense":
            found.append(("layers", "the last layer must be dense"))
        if self.dtype is not None and self.dtype not in self.limits:
            found.append(("limits", f"there are none for the network's dtype, {self.dtype}"))
        for name in {name for limits in self.limits.values() for name in limits.updates}:
            if name != "all" and name not in self._parameters:
                known = ", ".join(self._parameters)
                found.append(("limits", f"`updates` names {name}, but the parameters are {known}"))
        return found

    @property
    def saves(self) -> list[str]:
        """The names of the arrays that later steps may use."""
        return ["inference", "training", "scores", "update_norms", *self._parameters]

    @property
    def _parameters(self) -> list[str]:
        return [
            f"{name}{index}"
            for index, spec in enumerate(self.layers)
            for name in _KINDS[spec.kind].parameter_names
        ]
