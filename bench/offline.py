"""Offline learning and fine-tuning on Hopper, from data that our own policies make.

    python bench/offline.py FOLDER

It needs the extra `envpool`, and about an hour of one core. All that it trains is kept in the
folder, so the same command goes on after a stop, and several can share the work with --seeds.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import openclaw_jax as oc
from openclaw_jax.envs.check import RandomPolicy
from openclaw_jax.reporting import style

HIDDEN, STEPS, UPDATES, ROWS = (128, 128), 200_000, 50_000, 200_000
MEDIUM = 1100  # the return at which the data's policy stops: a third of an expert's, as in D4RL
DATA_SEED = 100
SAC = oc.SAC(
    hidden=HIDDEN,
    normalize_obs=True,
    n_step=3,
    critic_learning_rate=1e-3,
    warmup_steps=5000,
    replay_capacity=500_000,
)
MONITOR = oc.Monitor(evaluate_every=10_000, episodes=10)
OFFLINE = {
    "BC": oc.BC(hidden=HIDDEN),
    "TD3BC": oc.TD3BC(hidden=HIDDEN),
    "IQL": oc.IQL(hidden=HIDDEN),
}


def kept(folder: Path, train: Callable[..., oc.Run]) -> oc.Run:
    """The finished run in a folder, which is trained if need be."""
    is_done = (folder / "run.json").exists() and not (folder / "unfinished.json").exists()
    return oc.load(folder) if is_done else train(out=folder)


def recorded(policy: oc.Policy, env: oc.Env, rows: int, number: int) -> oc.Dataset:
    """Whole sampled episodes, with at least so many transitions."""
    parts: list[oc.Dataset] = []
    while sum(map(len, parts)) < rows:
        key = jax.random.fold_in(jax.random.key(number), len(parts))
        parts.append(oc.Dataset.from_rollout(oc.rollout(policy, env, key, 8, greedy=False), env))
    return oc.Dataset.concatenate(parts)


def data_sets(folder: Path, env: oc.Env) -> dict[str, oc.Dataset]:
    """Medium is played by one policy. Mixed has equally many steps of each checkpoint up to it."""
    paths = {name: folder / f"{name}.safetensors" for name in ("medium", "mixed")}
    if not all(path.exists() for path in paths.values()):
        monitor = oc.Monitor(evaluate_every=5000, episodes=10, target=MEDIUM, keep_all=True)
        run = kept(
            folder / "sac-for-data",
            lambda out: oc.train(SAC, env, STEPS, seed=DATA_SEED, monitor=monitor, out=out),
        )
        recorded(run.policy, env, ROWS, 0).save(paths["medium"])
        share = ROWS // len(run.checkpoints)
        parts = (recorded(x.policy, env, share, x.steps) for x in run.checkpoints)
        oc.Dataset.concatenate(parts).save(paths["mixed"])
    return {name: oc.Dataset.load(path) for name, path in paths.items()}


def score(policy: oc.Policy, env: oc.Env, greedy: bool = True) -> float:
    return float(oc.evaluate(policy, env, 48, greedy=greedy)["return"].mean())


def measure(folder: Path, env: oc.Env, data: dict[str, oc.Dataset], seed: int) -> dict[str, float]:
    """The score of each run's last policy, and of its best, on episodes that chose neither."""
    runs = {}
    for kind, rows in data.items():
        for name, agent in OFFLINE.items():
            runs[f"{name} on {kind}"] = kept(
                folder / f"{name}-{kind}-{seed}",
                lambda out, agent=agent, rows=rows: oc.train_offline(
                    agent, rows, UPDATES, env=env, seed=seed, out=out
                ),
            )
    common = {"seed": seed, "monitor": MONITOR}
    runs["SAC"] = kept(
        folder / f"sac-{seed}", lambda out: oc.train(SAC, env, STEPS, out=out, **common)
    )
    start = {"start_from": runs["IQL on mixed"], "data": data["mixed"]}
    runs["fine-tuned"] = kept(
        folder / f"fine-tuned-{seed}",
        lambda out: oc.train(SAC, env, STEPS // 2, out=out, **start, **common),
    )
    runs |= {f"{name}, best checkpoint": run.best for name, run in runs.items() if run.best}
    return {name: score(run.policy, env) for name, run in runs.items()}


def draw(folder: Path, seeds: list[int], path: Path) -> None:
    """The monitors' evaluations of SAC from scratch and from IQL."""
    figure, [axes] = style.new_figure(1)
    labels = {"sac": "SAC from scratch", "fine-tuned": "SAC from IQL, with the mixed data"}
    for index, (name, label) in enumerate(labels.items()):
        curves = np.array([oc.load(folder / f"{name}-{seed}").evaluations for seed in seeds])
        steps, scores, color = curves[0, :, 0], curves[..., 1], style.color(index)
        axes.plot(steps, scores.T, color=color, alpha=0.3, linewidth=0.8)
        axes.plot(steps, scores.mean(0), color=color, label=label)
    axes.legend(frameon=False, loc="lower right", ncols=2)
    axes.set(title="Hopper-v4 (bold: mean, faint: each seed)", ylabel="return", ylim=(-100, None))
    style.steps_axis(axes)
    path.write_bytes(style.render(figure, "png"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--picture", type=Path)
    arguments = parser.parse_args()
    env = oc.make_env("envpool:Hopper-v4")
    data = data_sets(arguments.folder, env)
    random = RandomPolicy(oc.Spec(env.observation_space, env.action_space))
    print(data, f"Random actions: {score(random, env, greedy=False):.0f}", sep="\n")
    scores = [measure(arguments.folder, env, data, seed) for seed in arguments.seeds]
    for name in scores[0] if scores else ():
        each = [round(x[name]) for x in scores]
        print(f"{name}: {np.mean(each):.0f} {json.dumps(each)}")
    if arguments.picture:
        draw(arguments.folder, arguments.seeds, arguments.picture)


if __name__ == "__main__":
    main()
