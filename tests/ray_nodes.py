"""A Ray cluster of two nodes that stays on loopback."""

import logging
from contextlib import contextmanager

from recbole_mm.cluster.connection import LOOPBACK, loopback_only


@contextmanager
def two_nodes(**resources):
    """Yield the cluster's address, connected to its head. Each node has one core and the given resources.

    The head is started by `ray.init`, because one started in any other way reports to Ray's makers that it exists.
    """
    with loopback_only():
        import ray
        from ray._private.node import Node
        from ray._private.parameter import RayParams

        resources = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 200 << 20, **resources}
        quiet = {"include_dashboard": False, "log_to_driver": False, "logging_level": logging.ERROR}
        address = ray.init("local", _node_ip_address=LOOPBACK, **quiet, **resources).address_info["gcs_address"]
        try:
            ports = {"node_manager_port": 0, "min_worker_port": 0, "max_worker_port": 0}
            options = RayParams(
                gcs_address=address, node_ip_address=LOOPBACK, include_log_monitor=False, **ports, **resources
            )
            second = Node(options, head=False, shutdown_at_exit=False, spawn_reaper=False)
            try:
                yield address
            finally:
                second.kill_all_processes(check_alive=False, allow_graceful=True)
        finally:
            ray.shutdown()
