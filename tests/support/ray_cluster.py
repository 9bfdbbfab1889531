"""A Ray cluster of several nodes on 127.0.0.1, which talks to nothing else."""

import os
import secrets
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

SETTINGS = {
    # With this off, Ray takes the loopback address and does not ask the network for its own.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Workers yield to every other process by default, and then starve on a busy machine.
    "RAY_worker_niceness": "0",
    # Ray ends a spare worker after a second. Where starting one takes longer, every verifier task then starts its own.
    "RAY_idle_worker_killing_time_threshold_ms": "600000",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": str(Path(__file__).parents[1]),
}
NODE = {"node_ip_address": "127.0.0.1", "num_gpus": 0, "object_store_memory": 100 * 2**20}


@contextmanager
def local_cluster(*cpus):
    """One node for each count of CPUs. The first is the head."""
    # Without a token, Ray would save one in the home folder.
    with (
        TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as scratch,
        patch.dict(os.environ, SETTINGS, RAY_AUTH_TOKEN=secrets.token_hex(), RAY_TMPDIR=scratch),
    ):
        import ray
        from ray._private.node import Node
        from ray.cluster_utils import Cluster

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "ray was imported before its settings were made"
        head = {
            "include_dashboard": False,
            "_system_config": {"prestart_worker_first_driver": False},
        }
        cluster = Cluster()
        try:
            # Even with the dashboard and statistics off, this process asks cloud metadata services where it runs.
            with patch.object(Node, "start_api_server"):
                cluster.add_node(num_cpus=cpus[0], **NODE, **head)
            for count in cpus[1:]:
                cluster.add_node(num_cpus=count, **NODE)
            ray.init(address=cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
