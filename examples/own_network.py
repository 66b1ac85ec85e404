"""Your own PyTorch network:  ./rl setup torch && ./rl python examples/own_network.py"""

from torch import nn

import rlcourse


def network(shape, outputs):
    """Any module from [rows, *shape] to [rows, outputs]. The last output is the critic's value."""
    return nn.Sequential(nn.Linear(shape[0], 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, outputs))


if __name__ == "__main__":
    print(rlcourse.train("cartpole", network=network, total_timesteps=200_000).results.score)
