"""The layers of memory: whether they solve a long MemoryChain, and how fast they train.

python bench/layers.py
"""

import statistics

import openclaw_jax as oc

CHAIN, PAIRS = "gymnax:MemoryChain-bsuite", 5


def main() -> None:
    for layer in ("mingru", "transformer"):
        agent, steps = oc.preset("ppo", f"{CHAIN}/{layer}")
        runs = oc.sweep(agent, oc.preset_env("ppo", f"{CHAIN}/{layer}"), steps, seeds=8)
        print(
            layer, steps, [round(float(run.evaluate(1000).mean()), 2) for run in runs], flush=True
        )
    env = oc.make_env("CartPoleNoVel-v1")
    for name, agent in {
        "defaults": oc.PPO(),
        "preset": oc.preset("ppo", "CartPoleNoVel-v1")[0],
    }.items():
        for layer in ("mingru", "transformer"):
            seconds = [
                [oc.train(agent.replace(recurrent=x), env, 30_000).seconds for x in ("gru", layer)]
                for _ in range(PAIRS)
            ]
            ratio = statistics.median(gru / own for gru, own in seconds)
            print(f"{layer} with PPO's {name}: {ratio:.2f} times as fast as the GRU", flush=True)


if __name__ == "__main__":
    main()
