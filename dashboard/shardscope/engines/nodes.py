"""Which GPUs of which node each server of a launch runs on."""

from typing import NamedTuple

from shardscope.engines.launch import Launch

USUAL_GPUS_PER_NODE = 8


class Process(NamedTuple):
    node: int
    devices: range
    place: int
    """`place` is the server's number among those of its node."""
    node_rank: int


def gpus_per_node(launch: Launch) -> int:
    return launch.gpu.gpus_per_node or USUAL_GPUS_PER_NODE


def nodes_per_server(launch: Launch) -> int:
    """Return the fewest nodes that take equal shares, in whole DP ranks or whole fractions of one."""
    layout = launch.layout
    copy = layout.tp * layout.pp
    shares = range(min(copy * layout.dp, gpus_per_node(launch)), 0, -1)
    share = next(n for n in shares if copy * layout.dp % n == 0 and 0 in (copy % n, n % copy))
    return copy * layout.dp // share


def processes(launch: Launch) -> list[Process]:
    """Place the servers on nodes. None that fits on a node is spread over two."""
    nodes = nodes_per_server(launch)
    share = launch.layout.gpus // launch.layout.replicas // nodes
    together = gpus_per_node(launch) // share if nodes == 1 else 1
    found = []
    for index in range(launch.layout.replicas * nodes):
        node, place = divmod(index, together)
        found.append(Process(node, range(place * share, (place + 1) * share), place, index % nodes))
    return found
