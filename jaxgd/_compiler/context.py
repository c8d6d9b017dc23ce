"""The settings under which functions are traced and compiled. JAX's own hold for one thread, so these are carried."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxgd.arrays import usual_promotion

BACKENDS = ("auto", "reference")


def is_jit_disabled() -> bool:
    return bool(jax.config.jax_disable_jit)  # type: ignore[attr-defined]


class JaxFlags(NamedTuple):
    """Those of JAX's settings that change a program's numbers."""

    threefry_partitionable: bool
    default_prng_impl: str
    default_matmul_precision: str | None
    random_seed_offset: int

    @classmethod
    def current(cls) -> "JaxFlags":
        return cls(*(getattr(jax.config, f"jax_{name}") for name in cls._fields))


class Context(NamedTuple):
    dtype: np.dtype
    backend: str
    flags: JaxFlags
    is_eager: bool  # under `jax.disable_jit()`

    @classmethod
    def current(cls, dtype: DTypeLike = np.float64, backend: str = "auto", flags: JaxFlags | None = None) -> "Context":
        is_eager = is_jit_disabled()
        return cls(np.dtype(dtype), "reference" if is_eager else backend, flags or JaxFlags.current(), is_eager)

    @contextmanager
    def applied(self, *, eagerly: bool = False) -> Iterator[None]:
        """Sets JAX up in this thread."""
        with (
            jax.enable_x64(self.dtype == np.float64),
            jax.disable_jit(eagerly),
            jax.threefry_partitionable(self.flags.threefry_partitionable),
            jax.default_prng_impl(self.flags.default_prng_impl),
            jax.default_matmul_precision(self.flags.default_matmul_precision),
            usual_promotion(),
        ):
            yield
