"""A sweep on two nodes. The second cannot see the sweep's folder, and is lost in its second cell.

test_two_nodes.py runs this in namespaces of its own.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import ray
from ray.util import placement_group, remove_placement_group

from fedro_flwr.cluster.connection import PRIVATE, nodes, private_ray
from fedro_flwr.sweep.plan import Plan
from tests.sweep.support import Watcher, alive, small, sweep, wait_until


def second_node(home, hidden):
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    blind = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
    join = [sys.executable, "-m", "tests.sweep.second_node", ray.get_runtime_context().gcs_address]
    variables = os.environ | PRIVATE | {"HOME": str(home), "NODE": "second"}
    return psutil.Popen([*blind, *join], env=variables)


def kill(node):
    with suppress(psutil.NoSuchProcess):
        for process in [node, *node.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def main(folder):
    out, witness = folder / "out", folder / "witness"
    out.mkdir()
    witness.mkdir()
    plan = Plan.of(out, [small(), small(witness=str(witness))])

    def lose_node(cell, round_):
        if cell == plan.cells[1] and round_ == 3 and alive(node):
            kill(node)
            remove_placement_group(others)

    with private_ray(cpus=1, gpus=0):
        others = placement_group([{"CPU": 1}])  # until then, the head is busy with other work
        assert others.wait(60)
        node = second_node(folder, out)
        try:
            wait_until(lambda: len(nodes()) == 2 or not alive(node))
            assert alive(node)
            print(sweep(plan, Watcher(lose_node)).text)
        finally:
            kill(node)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
