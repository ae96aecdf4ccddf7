import pytest

from fedro_flwr.cluster.placement import Node, Placement, place
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Execution, Resources

LAPTOP, SERVER = Node(8, 0), Node(32, 4)


def placed(nodes, device="auto", jobs=100, **resources):
    return place(Execution(device=device, resources=Resources(**resources)), nodes, jobs)


@pytest.mark.parametrize(
    ("nodes", "asked", "expected"),
    [
        ([LAPTOP], {}, Placement(8, 1, 0)),
        ([LAPTOP], {"jobs": 3}, Placement(3, 1, 0)),
        ([LAPTOP], {"cpus": 0.5, "max_cpus": 3}, Placement(6, 0.5, 0)),
        ([LAPTOP, LAPTOP], {"cpus": 3}, Placement(4, 3, 0)),  # not 16 // 3
        ([SERVER, LAPTOP], {}, Placement(4, 1, 1)),
        ([SERVER], {"device": "cpu"}, Placement(32, 1, 0)),
        ([SERVER], {"max_gpus": 0}, Placement(32, 1, 0)),
        ([SERVER], {"gpus": 0.4}, Placement(8, 1, 0.4)),  # not 4 // 0.4
        ([SERVER], {"gpus": 0.1, "max_gpus": 0.3}, Placement(3, 1, 0.1)),  # 0.3 // 0.1 is 2
        ([SERVER], {"gpus": 0.1}, Placement(32, 1, 0.1)),  # the cores run out first
        ([SERVER], {"gpus": 2}, Placement(2, 1, 2)),
    ],
)
def test_as_many_actors_as_fit(nodes, asked, expected):
    assert placed(nodes, **asked) == expected


@pytest.mark.parametrize(
    ("node", "asked", "message"),
    [
        (LAPTOP, {"device": "cuda"}, "asks for 1 CPU and 1 GPU, but .* has 8 CPUs and no GPU"),
        (LAPTOP, {"gpus": 0.5}, "asks for 1 CPU and 0.5 GPUs, but .* no GPU"),
        (LAPTOP, {"cpus": 9}, "asks for 9 CPUs"),
        (LAPTOP, {"cpus": 2, "max_cpus": 1}, "more than resources.max_cpus=1"),
        (SERVER, {"device": "cuda", "max_gpus": 0}, "more than resources.max_gpus=0"),
        (SERVER, {"device": "cuda", "gpus": 0}, "needs resources.gpus above 0"),
        (SERVER, {"device": "cuda:2"}, "CUDA_VISIBLE_DEVICES=2"),
        (SERVER, {"gpus": 1.5}, "at most 1, or whole"),
    ],
)
def test_what_cannot_be_had_is_refused(node, asked, message):
    with pytest.raises(UsageError, match=message):
        placed([node], **asked)


@pytest.mark.parametrize(
    ("nodes", "actors", "most", "reserved"),
    [
        ([SERVER], 3, 4, 1),
        ([SERVER], 9, 4, 0.3333),
        ([SERVER], 16, 4, 0.25),
        ([SERVER], 4, 2, 0.5),
        ([Node(1, 4), Node(32, 1)], 4, 5, 0.3333),  # The first node has a CPU for only one actor.
    ],
)
def test_few_actors_reserve_enough_to_be_spread(nodes, actors, most, reserved):
    assert Placement(actors, 1, 0.25).spread(nodes, most) == reserved


@pytest.mark.parametrize(("cpus", "threads"), [(0.25, 1), (1, 1), (2.5, 2)])
def test_threads_stay_within_the_cpus(cpus, threads):
    assert Placement(1, cpus, 0).threads == threads
