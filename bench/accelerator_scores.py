"""What presets score on a GPU, and how long they train. Run nothing else meanwhile."""

import statistics
from concurrent.futures import ThreadPoolExecutor

import tyro
from accelerator import surviving
from speed import Worker, header, row
from workloads import BREAKOUT, Workload

# The agent, the task and the preset. Without a preset, it is the general one.
PRESETS = [
    ("ppo", "brax:ant", "brax/gpu"),
    ("ppo", BREAKOUT, "minatar/gpu"),
    ("pqn", BREAKOUT, "minatar/gpu"),
    ("ppo", "pgx:minatar-breakout", "pgx:minatar-breakout/gpu"),
    *((agent, "Acrobot-v1", None) for agent in ("ppo", "dqn", "sac")),
    *((agent, BREAKOUT, None) for agent in ("ppo", "dqn", "sac")),
    *((agent, "brax:hopper", None) for agent in ("ppo", "sac", "td3")),
]


def main(
    tasks: tyro.conf.Positional[tuple[str, ...]] = (), seeds: int = 3, stop_at: int | None = None
) -> None:
    """Compile all presets at once, and then train one after another.

    Args:
        tasks: Parts of the names of those to run, such as hopper; by default, all.
        seeds: How many, counting from 1.
        stop_at: Only rehearse, up to so many steps.
    """
    chosen = [
        Workload(preset or "general", agent, env, stop_at, {"preset": preset}, ())
        for agent, env, preset in PRESETS
        if not tasks or any(part in env for part in tasks)
    ]
    with ThreadPoolExecutor(len(chosen)) as pool:
        workers = list(pool.map(lambda x: surviving(Worker, "ours", x, "preset"), chosen))
    header("Task", "Agent", "Preset", "Steps", "Seconds after compiling", "Greedy return by seed")
    for workload, worker in zip(chosen, workers, strict=True):
        cells = ["failed", "", ""]
        if worker:
            answers = [worker.run(seed) for seed in range(1, seeds + 1)]
            worker.process.communicate()
            cells = [
                f"{answers[0]['steps']:,}",
                f"{statistics.median(x['seconds'] for x in answers):.1f}",
                "; ".join(f"{x['score']:,.1f}" for x in answers),
            ]
        row(f"`{workload.env}`", workload.agent.upper(), workload.title, *cells)


if __name__ == "__main__":
    tyro.cli(main)
