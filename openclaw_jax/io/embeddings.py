"""Vectors for short texts, which lie close together if the texts mean much the same.

The model is a sentence encoder with BERT's architecture and mean pooling. It runs in NumPy, as
texts come one at a time and in all lengths, and compiling for each would take far longer.
"""

import importlib.util
import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from openclaw_jax.core.errors import InputError
from openclaw_jax.core.extras import require

_FILES = "config.json", "tokenizer.json", "model.safetensors"
_WORDS = "embeddings.word_embeddings.weight"
_MOST_TOKENS, _BATCH = 128, 64


def has_embeddings() -> bool:
    """Whether the extra `embeddings` is installed."""
    return all(map(importlib.util.find_spec, ("tokenizers", "huggingface_hub")))


def is_at_hand(model: str) -> bool:
    """Whether a model of the Hub has been downloaded."""
    hub = require("huggingface_hub", "embeddings")
    return all(isinstance(hub.try_to_load_from_cache(model, name), str) for name in _FILES)


class SentenceEncoder:
    """A model in a folder, or one on the Hugging Face Hub, which is downloaded once."""

    def __init__(self, model: str) -> None:
        tokenizers = require("tokenizers", "embeddings")
        try:
            config, tokenizer, weights = (_fetched(model, name) for name in _FILES)
            self._config = json.loads(config.read_bytes())
            if self._config.get("model_type") != "bert":
                raise ValueError("its model_type is not bert")
            self._tokenizer = tokenizers.Tokenizer.from_file(tokenizer).compile()
            self._file = safe_open(weights, "np")
        except (OSError, ValueError, SafetensorError) as error:
            raise InputError(
                f"The embedding model {model} cannot be loaded: {error}. Name one such as "
                f"sentence-transformers/all-MiniLM-L6-v2, or a folder with {', '.join(_FILES)}."
            ) from None
        names = set(self._file.keys()) - {_WORDS}  # of which only a few rows are ever needed
        self._weights = {name: self._file.get_tensor(name) for name in names}

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """`[texts, width]`: vectors of length 1."""
        tokens = [self._tokenizer.encode(x, padding=None).ids[:_MOST_TOKENS] for x in texts]
        order = np.argsort(list(map(len, tokens)))  # so that little padding is needed
        vectors = np.zeros((len(texts), self._config["hidden_size"]), np.float32)
        for batch in np.split(order, range(_BATCH, len(order), _BATCH)):
            vectors[batch] = self._summed([tokens[index] for index in batch])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def _summed(self, tokens: list[Sequence[int]]) -> np.ndarray:
        """The sum of each text's last states."""
        words, lengths = self._file.get_slice(_WORDS), np.array(list(map(len, tokens)))
        present = np.arange(lengths.max()) < lengths[:, None]
        x = np.zeros((*present.shape, self._config["hidden_size"]), np.float32)
        x[present] = [words[token : token + 1][0] for own in tokens for token in own]
        x += self._weights["embeddings.position_embeddings.weight"][: x.shape[1]]
        x = self._normed(
            "embeddings", x + self._weights["embeddings.token_type_embeddings.weight"][0]
        )
        for layer in range(self._config["num_hidden_layers"]):
            name = f"encoder.layer.{layer}"
            attended = self._dense(
                f"{name}.attention.output.dense", self._attention(name, x, present)
            )
            x = self._normed(f"{name}.attention.output", x + attended)
            hidden = _gelu(self._dense(f"{name}.intermediate.dense", x))
            x = self._normed(f"{name}.output", x + self._dense(f"{name}.output.dense", hidden))
        return (x * present[..., None]).sum(1)

    def _attention(self, layer: str, x: np.ndarray, present: np.ndarray) -> np.ndarray:
        by_head = *x.shape[:2], self._config["num_attention_heads"], -1
        query, key, value = (
            self._dense(f"{layer}.attention.self.{part}", x).reshape(by_head).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        scores = np.where(present[:, None, None], query @ key.mT / query.shape[-1] ** 0.5, -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return (weights / weights.sum(-1, keepdims=True) @ value).swapaxes(1, 2).reshape(x.shape)

    def _dense(self, name: str, x: np.ndarray) -> np.ndarray:
        flat = x.reshape(-1, x.shape[-1]) @ self._weights[f"{name}.weight"].T
        return flat.reshape(*x.shape[:2], -1) + self._weights[f"{name}.bias"]

    def _normed(self, name: str, x: np.ndarray) -> np.ndarray:
        spread = np.sqrt(x.var(-1, keepdims=True) + self._config["layer_norm_eps"])
        scale, shift = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return (x - x.mean(-1, keepdims=True)) / spread * scale + shift


def _gelu(x: np.ndarray) -> np.ndarray:
    """In the usual approximation by tanh."""
    return x / 2 * (1 + np.tanh(0.7978846 * x * (1 + 0.044715 * x * x)))


def _fetched(model: str, name: str) -> Path:
    """One of a model's files. The Hub is asked only for a file that was not downloaded before."""
    if os.path.isdir(model):
        return Path(model, name)
    hub = require("huggingface_hub", "embeddings")
    kept = hub.try_to_load_from_cache(model, name)
    return Path(kept if isinstance(kept, str) else hub.hf_hub_download(model, name))
