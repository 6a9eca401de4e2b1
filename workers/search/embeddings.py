"""Similarity of meaning, from a small ONNX model. Needs the `semantic` extra."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from warmfront.shared.text import well_formed

MODEL_VARIABLE = "WARMFRONT_EMBEDDING_MODEL"
"""A model's name on Hugging Face, a folder with the same layout, or `off`."""
DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
FILES = ("tokenizer.json", "onnx/model.onnx")
MAX_TOKENS = 128
_PACKAGES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")

logger = logging.getLogger(__name__)
_loading = threading.Lock()

Embed = Callable[[str], Any]


class Meanings:
    """Compares queries with fixed texts, which are embedded on first use."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        self._model = os.environ.get(MODEL_VARIABLE, "")
        self._vectors: Any = None
        self._lock = threading.Lock()

    def similarities(self, query: str) -> list[float] | None:
        """The cosine with each text, or `None` where there is no model."""
        if not self._texts:
            return None
        with _loading:
            embed = _embedder(self._model)
        if embed is None:
            return None
        import numpy

        with self._lock:
            if self._vectors is None:
                self._vectors = numpy.stack([embed(text) for text in self._texts])
        similarities: list[float] = (self._vectors @ embed(query)).tolist()
        return similarities


@cache
def _embedder(model: str) -> Embed | None:
    if model == "off" or not (model or all(map(find_spec, _PACKAGES))):
        return None
    model = model or DEFAULT_MODEL
    try:
        embed = _load(model)
        embed("A model with other inputs or outputs fails here, and not in a search.")
    except Exception as error:
        logger.warning("Tools are searched by words alone: %s did not load: %s", model, error)
        return None
    return embed


def _load(model: str) -> Embed:
    import numpy
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer, Truncation

    folder = Path(model).expanduser()
    local = folder.is_absolute() or folder.is_dir()
    vocabulary, weights = (str(folder / f) if local else hf_hub_download(model, f) for f in FILES)
    tokenizer = Tokenizer.from_file(vocabulary).compile()
    truncation = Truncation(max_length=MAX_TOKENS)
    options = onnxruntime.SessionOptions()
    # The default is a spinning thread per core of the host, whatever the container's limit.
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
    inputs = [given.name for given in session.get_inputs()]

    # Agents share tools, and a changed list keeps most of its own.
    @lru_cache(maxsize=16_384)
    def embed(text: str) -> Any:
        encoded = tokenizer.encode(well_formed(text), padding=None, truncation=truncation)
        ids = numpy.array([encoded.ids], dtype=numpy.int64)
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        vector = session.run(None, {name: feed[name] for name in inputs})[0][0].mean(axis=0)
        return vector / numpy.linalg.norm(vector)

    return embed
