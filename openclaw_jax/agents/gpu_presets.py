"""Presets with the sizes that the large suites' authors publish for a GPU.

docs/accelerators.md names their sources, where they depart from those, and the scores of some.
"""

from typing import Any

from openclaw_jax.core.preset_tables import Preset

NOT_MEASURED = "It has sizes that were published for a GPU, and has not been measured."
_MEASURED = "It has sizes that were published for a GPU."


def _published(
    steps: int, shared: dict[str, Any], caveat: str = NOT_MEASURED, **settings: Any
) -> Preset:
    return Preset(steps, shared | settings, caveat=caveat)


_BRAX = dict(
    minibatches=32,
    epochs=4,
    learning_rate=3e-4,
    gamma=0.97,
    clip=0.3,
    entropy_bonus=0.01,
    max_grad_norm=None,
    hidden=(32,) * 4,
    critic_hidden=(256,) * 5,
    activation="silu",
    squash=True,
    normalize_obs=True,
    normalize_reward=True,
)
_PPO = dict(rollout_steps=128, epochs=4, entropy_bonus=0.01, schedule="linear")
_SMAX = _PPO | dict(
    num_envs=128,
    minibatches=4,
    hidden=(128,),
    activation="relu",
    recurrent="gru",
    memory_size=128,
    max_grad_norm=0.25,
)


def _on_smax(**settings: Any) -> dict[str, Preset]:
    preset = _published(10_000_000, _SMAX, **settings)
    return {"jaxmarl:HeuristicEnemySMAX/gpu": preset._replace(env_settings={"scenario": "2s3z"})}


PRESETS = {
    "ppo": {
        "brax/gpu": _published(50_000_000, _BRAX, _MEASURED, num_envs=4096, rollout_steps=80),
        "playground:CheetahRun/gpu": _published(
            60_000_000,
            _BRAX,
            num_envs=2048,
            rollout_steps=480,
            epochs=16,
            learning_rate=1e-3,
            gamma=0.995,
        ),
        "playground:Go1JoystickFlatTerrain/gpu": _published(
            200_000_000,
            _BRAX,
            num_envs=8192,
            rollout_steps=20,
            hidden=(512, 256, 128),
            critic_hidden=(512, 256, 128),
            max_grad_norm=1.0,
        ),
        "craftax:Craftax-Symbolic-v1/gpu": _published(
            1_000_000_000,
            _PPO,
            num_envs=1024,
            rollout_steps=64,
            minibatches=8,
            hidden=(512,) * 3,
            learning_rate=2e-4,
            gae_lambda=0.8,
            max_grad_norm=1.0,
        ),
        "xminigrid:MiniGrid-Empty-6x6/gpu": _published(
            1_000_000,
            _PPO,
            num_envs=8192,
            rollout_steps=16,
            epochs=1,
            minibatches=16,
            hidden=(256,),
            recurrent="gru",
            memory_size=1024,
            shared_torso=True,
            learning_rate=1e-3,
        ),
        "pgx:minatar-breakout/gpu": _published(
            20_000_000,
            _PPO,
            _MEASURED,
            num_envs=4096,
            epochs=3,
            minibatches=128,
            channels=(32,),
            kernel_size=2,
            hidden=(64,),
            activation="relu",
            shared_torso=True,
            schedule="constant",
        ),
        "minatar/gpu": _published(
            10_000_000,
            _PPO,
            _MEASURED,
            num_envs=64,
            minibatches=8,
            activation="relu",
            learning_rate=5e-3,
        ),
        "envpool:Pong-v5/gpu": _published(
            10_000_000,
            _PPO,
            num_envs=8,
            minibatches=4,
            network="nature",
            shared_torso=True,
            learning_rate=2.5e-4,
            clip=0.1,
        ),
    },
    "a2c": {
        "jumanji:Game2048-v1/gpu": _published(
            96_000_000,
            dict(hidden=(128, 128), critic_hidden=(256, 256), activation="relu"),
            num_envs=32,
            rollout_steps=50,
            learning_rate=2e-4,
            gae_lambda=0.95,
            entropy_bonus=0.01,
        ),
    },
    "pqn": {
        "minatar/gpu": _published(
            10_000_000,
            dict(channels=(16,), padding="valid", hidden=(128,), schedule="linear"),
            _MEASURED,
            num_envs=128,
            epochs=2,
            minibatches=32,
            learning_rate=5e-4,
            epsilon_fraction=0.1,
        ),
    },
    "sac": {
        "brax/gpu": _published(
            6_553_600,
            dict(num_envs=128, batch_size=512, updates_per_iteration=64, normalize_obs=True),
            learning_rate=6e-4,
            gamma=0.997,
            warmup_steps=8192,
            replay_capacity=1_048_576,
        ),
    },
    "ippo": _on_smax(learning_rate=4e-3, clip=0.05, shared_torso=True),
    "mappo": _on_smax(learning_rate=2e-3, entropy_bonus=0.0),
}
