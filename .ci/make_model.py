"""Writes SmolLM2-135M-Instruct (Hugging Face, Apache 2.0) as the GGUF file that is named."""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  It teaches numpy bfloat16.
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
Q8 = gguf.GGMLQuantizationType.Q8_0


def read(name: str) -> dict:
    return json.loads(Path(hf_hub_download(REPOSITORY, name)).read_text())


def interleaved(weights: np.ndarray, heads: int) -> np.ndarray:
    """llama.cpp pairs neighbouring rows for rotary positions; the checkpoint pairs halves."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


config, tokenizer = read("config.json"), read("tokenizer.json")
heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
vocabulary = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
special = {token["content"] for token in tokenizer["added_tokens"]}

out = gguf.GGUFWriter(sys.argv[1], "llama")
out.add_context_length(config["max_position_embeddings"])
out.add_embedding_length(config["hidden_size"])
out.add_block_count(config["num_hidden_layers"])
out.add_feed_forward_length(config["intermediate_size"])
out.add_head_count(heads["q_proj"])
out.add_head_count_kv(heads["k_proj"])
out.add_layer_norm_rms_eps(config["rms_norm_eps"])
out.add_rope_freq_base(config["rope_theta"])
out.add_rope_dimension_count(config["hidden_size"] // heads["q_proj"])
out.add_tokenizer_model("gpt2")
out.add_tokenizer_pre("smollm")
out.add_token_list(vocabulary)
out.add_token_types([3 if token in special else 1 for token in vocabulary])
out.add_token_merges(
    [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
)
out.add_bos_token_id(config["bos_token_id"])
out.add_eos_token_id(config["eos_token_id"])
out.add_add_bos_token(False)
out.add_chat_template(read("tokenizer_config.json")["chat_template"])

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
with safe_open(hf_hub_download(REPOSITORY, "model.safetensors"), "np") as checkpoint:
    for key in checkpoint.keys():  # noqa: SIM118  It is not a mapping.
        weights = checkpoint.get_tensor(key).astype(np.float32)
        if count := heads.get(key.split(".")[-2]):
            weights = interleaved(weights, count)
        name = names.get_name(key, try_suffixes=(".weight",))
        if weights.ndim == 1:
            out.add_tensor(name, weights)
        else:
            out.add_tensor(name, gguf.quantize(weights, Q8), raw_dtype=Q8)
out.write_header_to_file()
out.write_kv_data_to_file()
out.write_tensors_to_file()
out.close()
