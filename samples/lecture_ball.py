"""The unit ball's indicator from two hidden layers (squares, then a ramp) against one.

The single layer has random hinges, with output weights fitted by least squares: a fair attempt,
though not a lower bound.
"""

from pathlib import Path

import numpy as np
from scipy.linalg import block_diag

import reluc
from reluc.plots import figure
from reluc.report import aligned

OUT = Path(__file__).parent / "out"
REACH = 1.5
PIECES = (4, 8, 16, 32)
RAMP = 0.002
random = np.random.default_rng(0)


def points(inputs, count=10_000):
    """Directions at random, at distances spread evenly up to REACH."""
    x = random.normal(size=(count, inputs))
    return x * random.uniform(0, REACH, (count, 1)) / np.linalg.norm(x, axis=1, keepdims=True)


def ball(x):
    return np.sum(x**2, axis=-1) <= 1


def two_layers(inputs, pieces):
    square = reluc.compile("x^2", (-REACH, REACH), pieces=pieces, topology="shallow")
    (weight, bias), (slopes, level) = square.layers
    squares = block_diag(*[weight] * inputs), np.tile(bias, inputs)
    ramp = -np.tile(slopes, (2, inputs)), 1 - inputs * level + np.array([RAMP, -RAMP]) / 2
    return reluc.from_layers([squares, ramp, (np.array([[1, -1]]) / RAMP, [0])])


def one_layer(inputs, neurons):
    x, weight = points(inputs), random.normal(size=(neurons, inputs))
    weight /= np.linalg.norm(weight, axis=1, keepdims=True)
    bias = random.uniform(-1, 1, neurons)
    features = np.column_stack([np.maximum(x @ weight.T + bias, 0), np.ones(len(x))])
    *slopes, level = np.linalg.lstsq(features, ball(x))[0]
    return reluc.from_layers([(weight, bias), ([slopes], [level])])


def squared_error(net, x):
    return np.mean((net(x)[:, 0] - ball(x)) ** 2)


pairs, errors = {}, {}
for inputs in (2, 8):
    deep = [two_layers(inputs, pieces) for pieces in PIECES]
    pairs[inputs] = [(net, one_layer(inputs, net.neurons)) for net in deep]
    x = points(inputs)
    errors[inputs] = np.array([[squared_error(net, x) for net in pair] for pair in pairs[inputs]])
rows = [
    (str(inputs), str(pair[0].neurons), f"{two:.4f}", f"{one:.4f}")
    for inputs in pairs
    for pair, (two, one) in zip(pairs[inputs], errors[inputs], strict=True)
]
print(aligned([("inputs", "neurons", "two layers", "one layer"), *rows]))

OUT.mkdir(exist_ok=True)
with figure(OUT / "lecture_ball.png", columns=3) as (*pictures, curves):
    axis = np.linspace(-1.2, 1.2, 201)
    plane = np.stack(np.meshgrid(axis, axis), axis=-1)
    for picture, net in zip(pictures, pairs[2][-1], strict=True):
        picture.pcolormesh(axis, axis, net(plane)[..., 0], vmin=-0.2, vmax=1.2)
        picture.set(title=f"{net.neurons} neurons, depth {net.depth}", aspect="equal")
    for inputs, style in zip(pairs, ("o-", "s--"), strict=True):
        neurons = [pair[0].neurons for pair in pairs[inputs]]
        for k, name in enumerate(("two layers", "one layer")):
            label = f"{name}, {inputs} inputs"
            curves.semilogy(neurons, errors[inputs][:, k], style, color=f"C{k}", label=label)
    curves.set(xlabel="neurons", ylabel="mean-square error")
    curves.legend()
