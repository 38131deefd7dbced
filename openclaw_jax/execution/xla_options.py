"""Compiler options. Those for the CPU are chosen from a program's matrix products.

They depend on shapes alone, so a resumed run gets the same code, and with it the same rounding.
"""

from typing import Any

import jaxlib.version

from openclaw_jax.execution import programs

# For a program that runs for a moment, compiling costs more than running.
BRIEF: dict[str, Any] = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
# Higher levels take longer to compile, and run no faster. A processor without 512-bit vectors
# uses its widest.
LASTING: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
# For a GPU or a TPU. An option is set here only if it gains in bench/accelerator.py.
ACCELERATOR: dict[str, Any] = {}
if jaxlib.version.__version_info__ >= (0, 11, 2):  # the first on which it has been run
    # Kernels that share no buffer run side by side. A small one fills only a sliver of a GPU.
    ACCELERATOR["xla_gpu_command_buffer_scheduling_mode"] = "CONCURRENT"


def for_training(jaxpr: Any) -> dict[str, Any]:
    """The options for a training program."""
    options = dict(LASTING)
    if all(x.outputs * x.depth <= 2**22 for x in programs.products(jaxpr)):
        # Handing small work to another thread costs more than it saves. The scheduler that reuses
        # the most memory leaves the fewest kernels ready at once, and so the least to hand over.
        options["xla_cpu_multi_thread_eigen"] = False
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    return options
