"""The `paper` loss in Chainer's own layers. Runs in the side venv, where epg is not installed.

python chainer_oracle.py THETA.npy INPUTS.npz OUTPUTS.npz
"""

import sys

import chainer
import chainer.functions as F  # noqa: N812
import chainer.links as L  # noqa: N812
import numpy as np


def main(theta_file, inputs_file, outputs_file):
    theta, inputs = np.load(theta_file), np.load(inputs_file)
    records, rows = inputs["records"], len(inputs["records"]) - 64 + inputs["rows"]
    policy, memory = chainer.Variable(inputs["policy"]), chainer.Variable(inputs["memory"])
    columns = records.shape[1] + policy.shape[1] + 32
    layers = d0, d1, c0, c1, summary = (
        L.Linear(columns + 32, 16),
        L.Linear(16, 1),
        L.ConvolutionND(1, columns, 16, 6, stride=5),
        L.ConvolutionND(1, 16, 32, 4, stride=2),
        L.Linear(32, 32),
    )
    for tensor in (tensor for layer in layers for tensor in (layer.W, layer.b)):
        tensor.array[...], theta = theta[: tensor.size].reshape(tensor.shape), theta[tensor.size :]
    assert theta.size == 0

    buffer = F.concat([records, policy, np.tile(memory.array, (len(records), 1))])
    hidden = F.leaky_relu(c1(F.leaky_relu(c0(F.transpose(buffer)[None]))))
    context = F.tile(summary(F.mean(hidden, axis=2)), (len(rows), 1))
    batch = F.concat([records[rows], context, policy[rows], F.tile(memory, (len(rows), 1))])
    loss = F.mean(d1(F.leaky_relu(d0(batch))))
    loss.backward()

    link = chainer.Link()
    with link.init_scope():
        link.x = chainer.Parameter(np.zeros(inputs["gradients"].shape[1]))
    optimiser = chainer.optimizers.Adam(1e-3).setup(link)
    for gradient in inputs["gradients"]:
        link.x.grad = gradient
        optimiser.update()
    np.savez(outputs_file, loss=loss.array, policy=policy.grad, memory=memory.grad, x=link.x.array)


if __name__ == "__main__":
    main(*sys.argv[1:])
