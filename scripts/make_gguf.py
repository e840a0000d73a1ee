"""Convert a SmolLM2 model from the Hugging Face hub to a GGUF file for llama.cpp.

Usage: make_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct out.gguf
"""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Weights = NDArray[np.float32]


def read_json(model: str, name: str) -> Any:
    return json.loads(Path(hf_hub_download(model, name)).read_text())


def tensors(model: str) -> Iterator[tuple[str, Weights]]:
    """Read safetensors directly, because numpy has no bfloat16."""
    data = Path(hf_hub_download(model, "model.safetensors")).read_bytes()
    (size,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + size])
    header.pop("__metadata__", None)
    for name, info in header.items():
        if info["dtype"] != "BF16":
            sys.exit(f"{name} is {info['dtype']}; only BF16 weights are supported")
        start, end = info["data_offsets"]
        halves = np.frombuffer(data, "<u2", (end - start) // 2, 8 + size + start)
        wide = halves.astype(np.uint32) << np.uint32(16)
        yield name, wide.view(np.float32).reshape(info["shape"])


def interleave(weights: Weights, heads: int) -> Weights:
    """llama.cpp rotates neighbouring rows; the hub's layout pairs a head's halves."""
    rows, columns = weights.shape
    halves = weights.reshape(heads, 2, rows // heads // 2, columns)
    return halves.swapaxes(1, 2).reshape(rows, columns)


def add_shape(out: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def add_tokenizer(out: gguf.GGUFWriter, model: str, config: dict[str, Any]) -> None:
    tokenizer = read_json(model, "tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kind = gguf.TokenType
    merges = tokenizer["model"]["merges"]
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([kind.CONTROL if t in special else kind.NORMAL for t in tokens])
    out.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(read_json(model, "tokenizer_config.json")["chat_template"])


def add_weights(out: gguf.GGUFWriter, model: str, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    q8 = gguf.GGMLQuantizationType.Q8_0
    for source, weights in tensors(model):
        if "q_proj" in source:
            weights = interleave(weights, config["num_attention_heads"])
        if "k_proj" in source:
            weights = interleave(weights, config["num_key_value_heads"])
        name = names.get_name(source, try_suffixes=(".weight",))
        if name is None:
            sys.exit(f"{source} has no name in GGUF")
        if weights.ndim == 1:
            out.add_tensor(name, weights)
        else:
            out.add_tensor(name, gguf.quantize(weights, q8), raw_dtype=q8)


def main(model: str, path: str) -> None:
    config = read_json(model, "config.json")
    out = gguf.GGUFWriter(path, "llama")
    add_shape(out, config)
    add_tokenizer(out, model, config)
    add_weights(out, model, config)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2])
