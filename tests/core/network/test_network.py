"""The layer API and its reference. The `data-types` suite holds the digits in three precisions."""

from functools import partial

import numpy as np
import pytest

from nd4py.core import OpError
from nd4py.core.network import AveragePooling, BatchNorm, Convolution, Dense, MaxPooling, Network
from nd4py.core.network.reference import ReferenceNetwork
from tests.support import some

CONVOLUTION = Convolution(3, activation="tanh")
CNN = [CONVOLUTION, MaxPooling(), BatchNorm(), CONVOLUTION, Dense(10)]
UNEVEN = [
    Convolution(4, kernel=(3, 2), stride=(2, 1), activation="relu"),
    AveragePooling(kernel=(2, 3), stride=(1, 2)),
    Convolution(2, padding="valid"),
    MaxPooling(stride=(2, 1), padding="valid"),
    Dense(6, activation="tanh"),
    BatchNorm(epsilon=0.1, decay=0.5),
    Dense(3),
]


@pytest.mark.parametrize("kind", [ReferenceNetwork, partial(Network, dtype="float64")])
def test_the_figures_of_pytorch_on_noise(kind):
    pixels = np.random.RandomState(0).randint(0, 256, (32, 784))
    batch = pixels.astype(np.float32) / np.float32(255), np.eye(10)[np.arange(32) % 10]
    network = kind(CNN, (1, 28, 28), seed=12345, learning_rate=0.01)
    start = network.parameters()
    scores = [network.fit(*batch), network.fit(*batch)]
    scores += [network.score(*batch, train=True), network.score(*batch)]
    moved = [np.linalg.norm(values - start[name]) for name, values in network.parameters().items()]

    def close(*figures):
        return pytest.approx(figures, abs=1e-10)

    assert start["W0"].ravel()[:2] == close(-0.0723750871, 0.1693320411)
    assert scores == close(2.6713142927, 2.3824394645, 2.1194644284, 2.4233044772)
    assert network.output(batch[0])[0, :3] == close(0.1723340492, 0.0491683239, 0.0750286358)
    assert moved == close(
        0.0173339040, 0.0005878468, 0.0036487748, 0.0020486518, 0.1590509980, 0.0783450680,
        0.0103871149, 0.0013403203, 0.1041560301, 0.0017549313,
    )  # fmt: skip


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_every_layer_and_setting_trains_as_the_reference_does(target):
    features, labels = (
        np.random.default_rng(0).normal(size=(5, 2, 11, 8)),
        np.eye(3)[[0, 2, 1, 1, 0]],
    )
    ours = Network(UNEVEN, (2, 11, 8), dtype="float64", seed=3, learning_rate=0.1, target=target)
    reference = ReferenceNetwork(UNEVEN, (2, 11, 8), seed=3, learning_rate=0.1)
    for _ in range(3):
        assert ours.fit(features, labels) == pytest.approx(reference.fit(features, labels), 1e-12)
    np.testing.assert_allclose(ours.output(features), reference.output(features), atol=1e-12)
    assert list(ours.parameters()) == list(reference.parameters())
    for name, values in some(reference.parameters().items()):
        np.testing.assert_allclose(ours.parameters()[name], values, atol=1e-12)
    assert ours.kernels()[1] == {"avgpool2d": target, "avgpool2d_bp": target}


@pytest.mark.parametrize("first", [MaxPooling(), BatchNorm(), Dense(3, activation="relu")], ids=str)
def test_any_layer_may_come_first_and_the_batch_is_left_alone(first):
    features, labels = np.random.default_rng(0).normal(size=(4, 2, 3, 3)), np.eye(2)[[0, 1, 1, 0]]
    features.flags.writeable = labels.flags.writeable = False
    settings = {
        "layers": [first, Dense(2)],
        "input_shape": (2, 3, 3),
        "seed": 0,
        "learning_rate": 0.1,
    }
    ours, reference = Network(**settings, dtype="float64"), ReferenceNetwork(**settings)
    for _ in range(4):
        assert ours.fit(features, labels) == pytest.approx(reference.fit(features, labels), 1e-12)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Convolution(0), "Convolution: channels must be at least 1"),
        (lambda: Dense(2, activation="tahn"), "did you mean 'tanh'"),
        (lambda: Network([MaxPooling()], (1, 4, 4)), "must end in a Dense layer"),
        (lambda: Network([Dense(2)], (4,), dtype="int32"), "must be a float"),
        (lambda: Network([Dense(2)], (4,), learning_rate=np.nan), "learning_rate must be"),
        (lambda: Network([Dense(2)], (4,), target="gpu"), "unknown target"),
        (lambda: Network([Dense(2), CONVOLUTION, Dense(2)], (4,)), "layer 1, Convolution: needs"),
        (lambda: Network([MaxPooling(padding="valid"), Dense(2)], (1, 1, 4)), "does not fit"),
    ],
)
def test_a_bad_network_is_refused(build, message):
    with pytest.raises(OpError, match=message):
        build()


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [((3, 5), (3, 2), "rows of 4 values"), ((0, 4), (0, 2), "rows of"), ((3, 4), (3,), "one-hot")],
)
def test_a_bad_batch_is_refused_and_changes_nothing(features, labels, message):
    network = Network([BatchNorm(), Dense(2)], (4,), target="reference")
    before = network.parameters()
    with pytest.raises(OpError, match=message):
        network.fit(np.ones(features), np.ones(labels))
    np.testing.assert_equal(network.parameters(), before)
