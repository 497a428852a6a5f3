"""Fetches the model from its hub, and stores it in llama.cpp's format with 8-bit weights."""

import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def weights(folder):
    target = Path(folder) / f"{MODEL.rpartition('/')[2]}-q8.gguf"
    if not target.exists():
        draft = target.with_suffix(".part")
        _convert(draft)
        draft.rename(target)
    return target


def _fetch_json(name):
    return json.loads(Path(hf_hub_download(MODEL, name)).read_bytes())


def _convert(path):
    config, writer = _fetch_json("config.json"), gguf.GGUFWriter(path, "llama")
    heads = config["num_attention_heads"]
    for add, setting in (
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_bos_token_id, "bos_token_id"),
        (writer.add_eos_token_id, "eos_token_id"),
    ):
        add(config[setting])
    _add_tokenizer(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in _tensors(hf_hub_download(MODEL, "model.safetensors")):
        if ".q_proj." in name or ".k_proj." in name:
            # llama.cpp rotates neighbouring rows of a head, and the checkpoint its two halves.
            order = np.arange(len(tensor)).reshape(heads, 2, -1).transpose(0, 2, 1).ravel()
            tensor = tensor[order]
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim > 1 else gguf.GGMLQuantizationType.F32
        stored = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(stored, gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer):
    tokenizer = _fetch_json("tokenizer.json")
    tokens = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = dict.fromkeys(sorted(tokens), gguf.TokenType.NORMAL)
    kinds |= {token["id"]: gguf.TokenType.CONTROL for token in tokenizer["added_tokens"]}
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in kinds])
    writer.add_token_types(list(kinds.values()))
    writer.add_token_merges([" ".join(pair) if isinstance(pair, list) else pair for pair in merges])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_fetch_json("tokenizer_config.json")["chat_template"])


def _tensors(path):
    """As 32-bit floats. NumPy has no bfloat16, which is the upper half of one."""
    raw = np.memmap(path, mode="r")
    start = 8 + int(raw[:8].view("<u8")[0])
    for name, entry in json.loads(raw[8:start].tobytes()).items():
        if "shape" in entry:
            low, high = (start + offset for offset in entry["data_offsets"])
            halves = np.asarray(raw[low:high]).view("<u2").astype("<u4")
            yield name, (halves << 16).view("<f4").reshape(entry["shape"])
