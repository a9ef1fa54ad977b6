"""Large calls on a local Dask cluster, beside the same calls in threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import joblib

from benchmarks.common import Jobs, Row, Settings, job, timed
from invcausal import discover, icp
from invcausal.simulate import Scenario

_PROCESSES, _THREADS = 2, 50


@contextmanager
def local_cluster(processes: int, threads: int) -> Iterator[Any]:
    """A client of Dask workers on this machine."""
    from distributed import Client, LocalCluster

    # Even without a dashboard the scheduler serves HTTP, by default on a port that may be taken.
    http = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(processes, threads_per_worker=threads, host="127.0.0.1", **http) as workers,
        Client(workers) as client,
    ):
        yield client


def cluster(settings: Settings) -> Jobs:
    """Two processes of 50 threads stand in for a hundred workers. That shows the tasks and the
    traffic, but no gain in speed: they share this machine's cores. "Sent" counts the objects that
    each worker received, such as the model with its data."""

    def measure(call: Callable[[], Any]) -> Row:
        local_seconds, expected = timed(call)
        widths, run_round = [0], joblib.Parallel.__call__

        def counted(parallel: joblib.Parallel, tasks: Any) -> Any:
            widths.append(len(tasks := list(tasks)))
            return run_round(parallel, tasks)

        with (
            local_cluster(_PROCESSES, _THREADS) as client,
            joblib.parallel_config(backend="dask"),
            patch.object(joblib.Parallel, "__call__", counted),
            patch.object(client, "scatter", wraps=client.scatter) as scatter,
        ):
            seconds, found = timed(call)
        return {
            "same answer": found == expected,
            "tasks": sum(widths),
            "widest round": max(widths),
            "sent": sum(bool(own.kwargs.get("broadcast")) for own in scatter.call_args_list),
            "seconds": seconds,
            "in threads": local_seconds,
        }

    def edges(variables: int) -> set:
        data = Scenario(variables - 1)(settings.seed)
        return set(discover(data.X.join(data.y), data.env, progress=False).edges)

    def parents(variables: int) -> tuple:
        data = Scenario(variables, rows=1000)(settings.seed)
        return icp(data.X, data.y, data.env, test="classic", max_nodes=None, progress=False).parents

    if not settings.quick:
        yield job({"call": "discover, 1,000 variables"}, measure, partial(edges, 1000))
        yield job({"call": "icp, all subsets of 29"}, measure, partial(parents, 29))
