"""The critic's share of an update on a second core, while the first does the actor's.

A pass takes microseconds, far less than waking a thread. So during an update a helper thread polls
a desk, in compiled code. If it has not taken the job by the time the actor is done, because the
machine is busy, the first core does the job itself. The numbers are the same either way.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from numba.core import cgutils, types
from numba.extending import intrinsic

from rlcourse.base.arrays import Array
from rlcourse.base.jit import borrowed, kernel
from rlcourse.networks import optimizers
from rlcourse.networks.mlp import MLP

HELP, FORWARD, BACKWARD, STEP = range(4)
EMPTY, POSTED, TAKEN = range(3)
PATIENCE = 4_000_000  # polls of an empty desk before the helper leaves: a few milliseconds

helpers = ThreadPoolExecutor(1)
_let_others_run = types.ExternalFunction("sched_yield" if os.name == "posix" else "SwitchToThread", types.int32())


class Desk(NamedTuple):
    towers: tuple[MLP, MLP]  # the actor and the critic
    has_critic: bool
    optimizer: int
    moments: Array  # [tower, moment, parameter]
    squares: Array  # of each tower's gradient, summed
    job: Array  # its status, its task and its rows
    numbers: Array  # for a step: the gradient's scale, the count of steps and the learning rate


@kernel
def attend(desk: Desk, task: int, rows: int, scale: float, count: int, learning_rate: float) -> None:
    """Post the critic's job, do the actor's, and see both done. To HELP is to take posted jobs while they come."""
    desk = borrowed(desk)
    own, idle = task != HELP, 0
    if own:
        desk.job[1], desk.job[2] = task, rows
        desk.numbers[0], desk.numbers[1], desk.numbers[2] = scale, count, learning_rate
        _swap(desk.job, EMPTY, POSTED if desk.has_critic else EMPTY)
    while task != HELP or idle < PATIENCE:
        if own or _swap(desk.job, POSTED, TAKEN):
            _do(desk, 0 if own else 1)
            if not own:
                _swap(desk.job, TAKEN, EMPTY)
            own, idle = False, 0
        elif task != HELP and _swap(desk.job, EMPTY, EMPTY):
            return
        else:
            idle += 1
            if idle % 8192 == 0:
                _let_others_run()


@kernel
def _do(desk: Desk, index: int) -> None:
    """Each tower takes its own step too, so that its weights stay in one core's cache."""
    tower, task, rows = desk.towers[index], desk.job[1], desk.job[2]
    if task == FORWARD:
        tower.forward(tower.inbox(rows))
    elif task == BACKWARD:
        tower.backward(tower.inbox(rows), tower.output_gradient(rows))
        desk.squares[index] = optimizers.sum_of_squares(tower.derivatives)
    else:
        scale, count, rate = desk.numbers[0], desk.numbers[1], desk.numbers[2]
        optimizers.step(desk.optimizer, tower.parameters, tower.derivatives, desk.moments[index], scale, count, rate)


@intrinsic
def _swap(_: Any, job: Any, old: Any, new: Any) -> Any:
    """Atomically: if the job's status is `old`, make it `new` and return True."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        status = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        swapped = cgutils.alloca_once_value(builder, cgutils.false_bit)
        # Look first: a swap that fails would still take the status away from the other core's cache.
        with builder.if_then(builder.icmp_signed("==", builder.load_atomic(status, "acquire", 8), arguments[1])):
            builder.store(builder.extract_value(builder.cmpxchg(status, *arguments[1:], "seq_cst"), 1), swapped)
        return builder.load(swapped)

    return types.boolean(job, types.int64, types.int64), emit
