"""Runs a plan's blocks on Dask workers. Dask does all the scheduling."""

import asyncio
import logging
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import jax
import optax

from jaxgd import __version__
from jaxgd.errors import InputError, call_user_code
from jaxgd.execution.block import Interrupted, Outcome, run_block
from jaxgd.execution.execute import Map
from jaxgd.execution.pickling import pack, unpack
from jaxgd.execution.plan import Block, Plan

try:
    import distributed
except ImportError as error:
    raise InputError("running on a cluster needs Dask; install it with: pip install 'jaxgd[cluster]'") from error

_CONNECT_SECONDS = 4
_FEWEST_SUBMITTED = 512  # enough to show an adaptive cluster that there is work


def cluster_threads(client: Any) -> int:
    with _connected(client) as connected:
        return sum(connected.nthreads().values())


def on_cluster(client: Any) -> Map:
    """Blocks as tasks of a Dask client, or of the scheduler at an address."""

    def map(plan: Plan, blocks: Sequence[Block], advanced: Callable[[float], None]) -> Generator[Outcome, None, None]:
        name, waiting, plugin = f"jaxgd-{uuid.uuid4().hex}", enumerate(blocks), _PlanPlugin(plan)
        with _connected(client) as connected, _delivered(connected, plugin, name):
            if not (threads := sum(connected.nthreads().values())):
                logging.getLogger("jaxgd").warning("the Dask scheduler has no workers yet; waiting for one")
            running, unfinished = distributed.as_completed(loop=connected.loop), set()

            def submit(count: int) -> None:
                for number, block in islice(waiting, count):
                    unfinished.add(future := connected.submit(_work, name, number, block, key=(name, number)))
                    running.add(future)

            try:
                submit(max(_FEWEST_SUBMITTED, 4 * threads))
                for future in running:
                    outcome = future.result()
                    unfinished.remove(future)
                    future.release()
                    submit(1)
                    yield outcome
                    advanced(outcome.block.stop - outcome.block.first)
            finally:
                for future in unfinished:
                    future.release()

    return map


async def _greet(address: str) -> None:
    """A client's timeout does not cover a server that accepts the connection and then says nothing."""
    connecting = distributed.comm.connect(address, **distributed.Security().get_connection_args("client"))
    await (await asyncio.wait_for(connecting, _CONNECT_SECONDS)).close()


@contextmanager
def _connected(client: Any) -> Iterator[distributed.Client]:
    with ExitStack() as stack:
        if isinstance(client, str):
            try:
                with ThreadPoolExecutor(1) as pool:  # a notebook's own thread already runs an event loop
                    pool.submit(asyncio.run, _greet(client)).result()
                client = stack.enter_context(distributed.Client(client, timeout=_CONNECT_SECONDS, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(
                    f"no Dask scheduler answers at {client!r}; give the address that `dask scheduler` prints, "
                    "such as tcp://127.0.0.1:8786"
                ) from error
        if not isinstance(client, distributed.Client) or client.status != "running":
            raise InputError(f"client must be an open Dask client or a scheduler's address, not {client!r:.60}")
        try:
            yield client
        except distributed.KilledWorker as error:
            raise InputError("one block ended several workers; give them more memory, or lower block_size") from error
        except (CancelledError, distributed.comm.CommClosedError) as error:
            raise InputError("the Dask scheduler was lost; a sweep with `store` carries on when run again") from error


@contextmanager
def _delivered(client: distributed.Client, plugin: "_PlanPlugin", name: str) -> Iterator[None]:
    try:
        call_user_code("every worker needs jaxgd, and one failed", lambda: client.register_plugin(plugin, name))
        yield
    finally:
        # The scheduler may be gone, or may never have had it.
        with suppress(OSError, ValueError, KeyError):
            if client.status == "running":
                client.unregister_worker_plugin(name)


class _PlanPlugin(distributed.WorkerPlugin):
    """The plan, with its data and code. The scheduler keeps a plugin, and hands it once to each worker that joins."""

    def __init__(self, plan: Plan) -> None:
        self.releases = _releases()
        self.packed = call_user_code("the sweep cannot be sent to the workers", lambda: pack(replace(plan, blocks=[])))

    def setup(self, worker: Any) -> None:
        self.stop, self.lock = threading.Event(), threading.Lock()
        self.plan: Plan | None = None

    def teardown(self, worker: Any) -> None:
        self.stop.set()

    def unpacked(self) -> Plan:
        if self.releases != _releases():
            raise InputError(f"a worker has {_releases()}; install {self.releases} there, as here")
        with self.lock:
            if self.plan is None:
                self.plan = call_user_code("a worker cannot load the problem", lambda: unpack(self.packed))
                self.packed = b""
            return self.plan


def _work(name: str, number: int, block: Block) -> Outcome:
    plugin: Any = distributed.get_worker().plugins[name]
    plan = plugin.unpacked()
    devices = plan.groups[block.group].devices
    try:
        return run_block(plan, block, devices[number % len(devices)], plugin.stop)
    except Interrupted:
        raise distributed.Reschedule from None  # this worker is closing, and the sweep may still want the block


def _releases() -> str:
    return f"jaxgd {__version__}, jax {jax.__version__} and optax {optax.__version__}"
