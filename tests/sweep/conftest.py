import pytest
import ray

from fedro_flwr.cluster.connection import private_ray


@pytest.fixture(scope="package")
def cluster():
    """The address of one Ray for all these tests, with logical CPUs and GPUs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        with private_ray(cpus=4, gpus=2):
            yield ray.get_runtime_context().gcs_address
