"""How much a search may do, and how it runs."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, Literal, TypeVar

from threadpoolctl import ThreadpoolController

from invcausal._data.validators import (
    is_auto,
    read_alpha,
    read_count,
    read_jobs,
    read_number,
    require,
)

Outcome = TypeVar("Outcome")
Other = TypeVar("Other")

# Work is counted by formula and not by the clock, so that a budget ends at the same point on every
# machine. Its unit is a nanosecond of a typical core. Whatever a method does, it counts as so many
# calls, steps, passes and products, and only these four have a price.
SECOND = 1e9
CALL_WORK = 6e4  # of a kernel from Python, with the making of its scratch


def step_work(columns: Any, depth: Any = 0, fits: Any = 1) -> Any:
    """Of a Cholesky step or a sweep, which takes `depth` rows from one of so many columns."""
    return fits * (60 + columns * (2.5 + 0.15 * depth))


def pass_work(rows: float, columns: Any = 0) -> Any:
    """Of a pass through the rows that forms the products of so many columns."""
    return 500 + rows * (4 + 0.4 * columns + 0.04 * columns**2)


def product_work(multiplications: float) -> float:
    """Of a matrix product in BLAS."""
    return 0.04 * multiplications


DEFAULT_WORK = 10 * SECOND

# Below this much work in all, joblib's workers or a progress bar cost more than they give.
_BRIEF_WORK = SECOND / 20
_WORK_FOR_TWO = SECOND / 200  # from which a second thread pays

_TASKS_A_ROUND = 12


@dataclass
class Budget:
    """What is left of a search's allowance. A node is a set tested or a cell bounded."""

    work: float = math.inf
    nodes: float = math.inf
    deadline: float = math.inf

    def covers(self, work: float, nodes: float) -> bool:
        return work <= self.work and nodes <= self.nodes

    def spend(self, work: float, nodes: float) -> None:
        self.work -= work
        self.nodes -= nodes

    @property
    def counted(self) -> bool:
        """Whether it ends at the same point on every machine, which a deadline alone does not."""
        return min(self.work, self.nodes) < math.inf

    @property
    def late(self) -> bool:
        return time.monotonic() >= self.deadline

    @property
    def spent(self) -> bool:
        return self.work <= 0 or self.nodes <= 0 or self.late

    @contextmanager
    def portion(self, share: float, work: float = math.inf) -> Iterator["Budget"]:
        """A share of what is left, with at most this much work. What it spends is taken off.

        Of the time, at most a second is held back.
        """
        now = time.monotonic()
        work, nodes = min(share * self.work, work), share * self.nodes
        part = Budget(work, nodes, max(now + share * (self.deadline - now), self.deadline - 1))
        yield part
        self.spend(
            work - part.work if work < math.inf else 0,
            nodes - part.nodes if nodes < math.inf else 0,
        )


@dataclass(frozen=True)
class Options:
    """The settings that all searches of one call share."""

    alpha: float
    max_size: int | None = None
    max_nodes: int | Literal["auto"] | None = "auto"
    timeout: float | None = None
    n_jobs: int | None = None
    progress: bool | Literal["auto"] = "auto"
    default_work: float = DEFAULT_WORK
    claim_alpha: float = 0.05  # for `jci`, whose `alpha` is by default stricter for its many tests

    def budget(self) -> Budget:
        """A fresh allowance. The default count of work applies unless another limit is given."""
        deadline = math.inf if self.timeout is None else time.monotonic() + self.timeout
        if self.max_nodes == "auto":
            return Budget(
                self.default_work if self.timeout is None else math.inf, deadline=deadline
            )
        return Budget(
            nodes=math.inf if self.max_nodes is None else self.max_nodes, deadline=deadline
        )

    def jobs(self) -> int:
        """The workers to use, as joblib counts them: -1 is all cores."""
        return self.n_jobs or default_jobs(alone=-1)

    def largest(self, variables: int) -> int:
        """The size of the largest set allowed."""
        return variables if self.max_size is None else min(self.max_size, variables)


def read_options(
    alpha: Any,
    test: Any,
    max_size: Any,
    max_nodes: Any,
    timeout: Any,
    n_jobs: Any,
    progress: Any,
    count_name: str = "max_nodes",
) -> Options:
    """Refuse what cannot be meant, naming the option."""
    if n_jobs is None and not isinstance(test, str):
        n_jobs = 1  # a user's own code may not be safe in threads
    if max_size is not None:
        max_size = read_count("max_size", max_size, 0)
    if not (max_nodes is None or is_auto(max_nodes)):
        max_nodes = read_count(count_name, max_nodes)
    if timeout is not None:
        seconds = read_number("timeout", timeout, infinite=True)
        require("timeout", timeout, seconds > 0, "a positive number of seconds")
    require("progress", progress, progress in (True, False, "auto"), "True, False or 'auto'")
    return Options(read_alpha(alpha), max_size, max_nodes, timeout, read_jobs(n_jobs), progress)


def default_jobs(alone: int) -> int:
    """The workers that joblib is configured for. Failing that, one inside a joblib worker, whose
    siblings have the other cores, and `alone` elsewhere."""
    if "joblib" not in sys.modules:  # then neither is the case, and a brief call need not load it
        return alone
    import joblib  # whole, since another thread may be halfway through importing it

    backend, n_jobs = joblib.parallel.get_active_backend()
    if n_jobs or backend.default_n_jobs != 1:
        return n_jobs or backend.default_n_jobs
    return 1 if backend.nesting_level else alone


def _joblib_is_configured() -> bool:
    """Whether this thread is inside a `joblib.parallel_config`."""
    if "joblib" not in sys.modules:
        return False
    import joblib

    with joblib.parallel_config() as settings:
        return settings != joblib.parallel.default_parallel_config


def side_by_side(
    first: Callable[[], Outcome], second: Callable[[], Other], options: Options
) -> tuple[Outcome, Other]:
    """Two results, the second from another thread unless the caller manages the threads.

    joblib is no use here: it polls every ten milliseconds, and these may take no longer. Its
    settings belong to one thread, and a backend serves one call at a time, so under
    `joblib.parallel_config` the two run in turn.
    """
    if not _threads_are_ours(options):
        return first(), second()
    with quiet_blas(options), ThreadPoolExecutor(1) as pool:
        later = pool.submit(copy_context().run, second)  # with the caller's numpy.errstate
        return first(), later.result()


def _threads_are_ours(options: Options) -> bool:
    nested = threading.current_thread() is not threading.main_thread()
    return not (nested or options.jobs() == 1 or _joblib_is_configured())


def quiet_blas(options: Options) -> AbstractContextManager[Any]:
    """After each product, BLAS's own threads would spin on the cores that our workers need.

    So for the length of a call it keeps at most half of them.
    """
    if not _threads_are_ours(options):
        return nullcontext()
    blas = _libraries().select(user_api="blas")
    threads = min(
        [(os.cpu_count() or 1) // 2, *(library["num_threads"] for library in blas.info())]
    )
    return blas.limit(limits=max(threads, 1))


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


class Runner(ExitStack):
    """Runs rounds of tasks through joblib, and shows the progress of long runs."""

    def __init__(self, options: Options, unit: str, total: float = math.inf) -> None:
        super().__init__()
        self._options, self._unit, self._total = options, unit, total
        self._work, self._unshown = 0.0, 0
        self._sent: dict[type, tuple[Any, Any]] = {}  # the latest of each type, and Dask's future

    @cached_property
    def _jobs(self) -> int:
        from joblib import effective_n_jobs

        return effective_n_jobs(self._options.jobs())

    def width(self, budget: Budget | None = None) -> int:
        """How many tasks a round should have: enough to keep every worker busy.

        The point at which a counted budget ends depends on the rounds. They then have a fixed
        width, so that the answer does not depend on the workers.
        """
        if self._work < _BRIEF_WORK or (budget is not None and budget.counted):
            return _TASKS_A_ROUND
        return max(_TASKS_A_ROUND, 2 * self._jobs)

    @cached_property
    def _parallel(self) -> Any:
        from joblib import Parallel

        n_jobs = self._options.jobs()
        # A read-only array, as processes get by default, would make numba compile all over again.
        return self.enter_context(Parallel(n_jobs, prefer="threads", batch_size=1, mmap_mode="c"))

    @cached_property
    def _bar(self) -> Any:
        from tqdm import tqdm

        always = self._options.progress is True
        bar = tqdm(
            desc="Searching",
            total=self._total if self._total < math.inf else None,
            unit=f" {self._unit}",
            unit_scale=True,
            delay=0 if always else 2,
            leave=always,
        )
        return self.enter_context(bar)

    def run(
        self, tasks: Sequence[Callable[..., Outcome]], work: float, *shared: Any
    ) -> list[Outcome]:
        """The outcomes of tasks that take about this much work in all, in order.

        Each is called with the `shared` arguments, which must not change afterwards.
        """
        self._work += work

        def in_turn(share: Sequence[Callable[..., Outcome]]) -> list[Outcome]:
            return [task(*shared) for task in share]

        if len(tasks) == 1 or work < min(_WORK_FOR_TWO, _BRIEF_WORK):
            return in_turn(tasks)
        if work < _BRIEF_WORK:
            halves = (
                partial(in_turn, half)
                for half in (tasks[: len(tasks) // 2], tasks[len(tasks) // 2 :])
            )
            first, second = side_by_side(next(halves), next(halves), self._options)
            return first + second
        from joblib import delayed

        handles = [self._handle(value) for value in shared]
        return list(self._parallel(delayed(task)(*handles) for task in tasks))

    def _handle(self, value: Any) -> Any:
        """The value, or on a Dask cluster a future of it, which each worker is sent once.

        joblib would send it again in every round.
        """
        from joblib.parallel import get_active_backend

        client = getattr(get_active_backend()[0], "client", None)
        if client is None or self._jobs == 1:
            return value
        if self._sent.get(type(value), (None,))[0] is not value:
            self._sent[type(value)] = value, client.scatter([value], broadcast=True, hash=False)[0]
        return self._sent[type(value)][1]

    def advance(self, steps: int) -> None:
        """Count steps done."""
        self._unshown += steps
        progress = self._options.progress
        if progress is True or (progress and self._work > _BRIEF_WORK):
            self._bar.update(self._unshown)
            self._unshown = 0
