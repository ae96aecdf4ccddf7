"""Joins the Ray at the given address as a node, the way `ray.cluster_utils` adds one.

`ray start` takes part in a cluster only if it may listen beyond loopback.
"""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    amounts = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 2**27}
    ports = {"node_manager_port": 0, "min_worker_port": 0, "max_worker_port": 0}
    parameters = RayParams(gcs_address=sys.argv[1], include_log_monitor=False, **amounts, **ports)
    node = Node(parameters, head=False)
    signal.pause()
