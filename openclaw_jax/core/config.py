"""Process-wide JAX settings, which the library changes only when asked."""

import os
from pathlib import Path

from openclaw_jax.core.compilation_cache import remove_damaged_entries
from openclaw_jax.core.errors import InputError, whole_number


def core_count() -> int:
    """How many CPU cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def configure(
    *,
    cpu_devices: int | None = None,
    compilation_cache: bool | str | os.PathLike[str] | None = None,
) -> None:
    """Opt in to process-wide settings. Call it before anything is computed with JAX.

    Args:
        cpu_devices: How many devices the CPU appears as. `sweep` spreads its seeds over them,
            and a single run gives its critic the second. The number of cores is a good choice.
        compilation_cache: Keep compiled programs on disk for later processes. `True` uses the
            folder in `JAX_COMPILATION_CACHE_DIR`, else the user's cache folder; a path names
            another; `False` turns the cache off.
    """
    import jax
    import platformdirs

    if cpu_devices is not None:
        count = whole_number("cpu_devices", cpu_devices, high=1024, example=2)
        try:
            jax.config.update("jax_num_cpu_devices", count)
        except RuntimeError:
            running = jax.local_device_count("cpu")
            if running != count:
                raise InputError(
                    f"cpu_devices={count} comes too late: JAX has started with {running}. "
                    "Call configure() straight after the imports, in a new process or kernel."
                ) from None

    if compilation_cache is None:
        return
    jax.config.update("jax_enable_compilation_cache", bool(compilation_cache))
    if compilation_cache:
        if compilation_cache is True:
            compilation_cache = os.environ.get("JAX_COMPILATION_CACHE_DIR") or (
                platformdirs.user_cache_path("openclaw-jax") / "xla"
            )
        remove_damaged_entries(Path(compilation_cache))
        jax.config.update("jax_compilation_cache_dir", os.fspath(compilation_cache))
        # JAX's default skips programs that compile in under a second, which is most of ours.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
