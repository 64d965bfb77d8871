"""Shrinking the default config of any `transformers` architecture, by the names of its fields."""

import gc
import inspect
import itertools
import re
from dataclasses import dataclass

from transformers import ResNetConfig

VOCABULARY = 128
FIRST_SPECIAL = 96  # ordinary tokens are below it

_DEPTH = re.compile(
    r"(.*_)?(num|n)_(\w+_)?(layers?|blocks)(_per_stack)?|(\w*coder_|[lxr]_)?layers|(resampler_)?depth"
    r"|num_self_attends_per_block"
)
_NOT_DEPTH = re.compile(r"feat_extract|shared|dense|nextn|mtp|random_blocks|full_attention")
_STAGE_DEPTHS = re.compile(
    r"depths|.*num_blocks|.*numb_of_layers|num_block_repeats|n_attn_blocks|depth|block_sizes"
    r"|num_encoder_blocks"
)
_LAYER_NUMBERS = re.compile(
    r".*(_indexes|_indices|_idxs|_layer_ids|hook_ids)|vision_feature_layer"
    r"|(extract|cross_attention|moe|mlp_only|index|spatial_target)_layers"
)
_LAYER_NUMBER = re.compile(
    r"first_k_dense_replace|num_dense_layers|.*layer_(start|end)_index|insert_layer_id"
    r"|.*_layer_offset|.*_layer_index_(start|end)|word_\w+_layer|moe_layer_start"
)
_HEADS = re.compile(r".*heads(_per_\w+)?|n_head|num_query_groups")
_HEAD_WIDTH = re.compile(r".*head_?dim|d_kv|d_head|dim_head|kv_channels|.*_d_head|.*head_size")
_WIDTH = re.compile(
    r".*(hidden|intermediate|embed|embedding|emb|proj|projection|output|feature|ffn|ff|latent)"
    r"(_\w+)?_(sizes?|dims?|dimension)(_\w+)?|.*_dims?|dim|.*channels?(_list)?|.*_rank|d_(model|ff|inner)"
    r"|n_embd|n_inner|dff|dim_ff|.*_width|.*dim_feedforward|.*_units|num_filters|d_latents"
    r"|.*state_size|.*_d_(state|ssm)|feed_forward_size|.*lowrank|.*bottleneck_size"
)
_NOT_WIDTH = re.compile(r"^(feature_size|num_channels|pos_emb_width|.*mel.*|.*input_dim)$")
_CAPS = {
    r".*vocab(_size)?(_\w+)?|codebook_size|num_embeddings|ngram_vocab_size_base": VOCABULARY,
    r"(.*_)?(num|n)_(\w+_)?experts|zero_expert_num": 4,
    r".*experts_per_tok(en)?|moe_(top)?_?k|top_k(_experts)?|.*selected_experts": 2,
    r"n_group|topk_group|num_expert_group|(mamba_)?n_groups|o_groups": 1,
    r"num_queries|two_stage_num_proposals|num_denoising|num_detection_tokens": 4,
    r"mm_tokens_per_image": 4,
    r"(\w_)?cycles|(num|n)_(\w+_)?loops|loop_num_passes": 2,
    r"max_text_length|frames_per_clip": 4,
    r"n_layers_per_\w+": 1,
    r"max_source_positions": 32,
    r"num_quantizers|num_codebooks|upsample_groups": 4,
    r"max_position_embeddings|n_positions|max_seq_len|model_max_length": 512,
    r"(mamba_)?chunk_size|attention_window": 8,
    r".*sinkhorn_iter\w+|num_inference_steps": 2,
}

# Fields that a default config leaves to the checkpoint.
_UNSET = {"prediction_length": 4, "pad_token_id": 0, "vocabulary_map": {"<image>": VOCABULARY - 1}}
_UNSET |= dict.fromkeys(["image_token_id", "image_token_index"], VOCABULARY - 1)
_UNSET |= dict.fromkeys(["n_routed_experts", "num_local_experts", "num_experts"], 4)
_UNSET |= {"num_experts_per_tok": 2, "top_k_experts": 2, "n_shared_experts": 1}
_UNSET |= {"moe_intermediate_size": 32, "vocab_size": VOCABULARY}


@dataclass(frozen=True)
class Recipe:
    width: str  # "equal": one small width for all; "scaled": each divided alike; "kept"
    layers: int  # at least; 0 keeps them all
    images: bool = True  # whether they shrink too


RECIPES = [
    Recipe("equal", 1),
    Recipe("scaled", 1),
    Recipe("equal", 2, images=False),
    Recipe("scaled", 4, images=False),
    Recipe("kept", 1),
    Recipe("kept", 2, images=False),
    Recipe("equal", 0),
    Recipe("kept", 0, images=False),
]


def shrunk(fields, recipe, tokens=None):
    """A config's fields, and those of the configs in it, made small."""
    if fields.get("model_type") == "timm_backbone":  # that library is not installed
        fields = ResNetConfig(out_indices=list(fields["out_indices"] or [4])).to_dict()
    tokens = {} if tokens is None else tokens  # a special token has one number in all of them
    fields = _fewer_layers(fields, recipe.layers) if recipe.layers else dict(fields)
    small = {key: _shrunk(str(key), value, fields, recipe, tokens) for key, value in fields.items()}
    if (expand := small.get("mamba_expand", small.get("expand"))) and recipe.width == "equal":
        heads = {"mamba_n_heads", "mamba_num_heads", "n_mamba_heads", "num_heads"} & small.keys()
        small |= dict.fromkeys(heads, 2 * int(expand))  # they share out the expanded width
        small |= dict.fromkeys({"mamba_d_ssm"} & small.keys(), 32 * int(expand))
    if small.get("qk_rope_head_dim") and small.get("qk_nope_head_dim"):
        small.pop("qk_head_dim", None)  # their sum
    if isinstance(rope := small.get("rope_parameters"), dict) and recipe.width != "kept":
        small["rope_parameters"] = _with_sections(rope, small)
    return small


def shrink_chunks(module):
    """A recurrence loops in Python over a chunk, whose size is a default in the model's code."""
    for function in filter(inspect.isfunction, gc.get_referrers(vars(module))):
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        if "chunk_size" in names and function.__defaults__:
            defaults = zip(names[-len(function.__defaults__) :], function.__defaults__, strict=True)
            function.__defaults__ = tuple(4 if k == "chunk_size" and n else n for k, n in defaults)


def _shrunk(key, value, fields, recipe, tokens):
    if isinstance(value, dict):
        return value if key in ("id2label", "label2id") else shrunk(value, recipe, tokens)
    if isinstance(value, list | tuple):
        return type(value)(_shrunk(key, item, fields, recipe, tokens) for item in value)
    if value is None and key in _UNSET:
        return _UNSET[key]
    if value is None and key in ("head_dim", "num_key_value_heads") and recipe.width == "equal":
        return 16 if key == "head_dim" else 2
    if key == "axial_pos_embds":  # they would fix the length of the text
        return False
    if type(value) is float and "dropout" in key:
        return 0.0
    if type(value) is not int:
        return value
    if re.search(r"_id$|token_ids$|token_index$|padding_idx", key) and "layer" not in key:
        is_low = value < FIRST_SPECIAL
        return value if is_low else tokens.setdefault(value, FIRST_SPECIAL + len(tokens))
    for pattern, cap in _CAPS.items():
        if re.fullmatch(pattern, key):
            return min(value, cap)
    if key in ("image_size", "img_size", "crop_size") and recipe.images:
        patch = fields.get("patch_size")
        patch = patch[0] if isinstance(patch, list | tuple) else patch
        return min(value, 4 * patch if type(patch) is int and patch > 7 else 64)
    return value if recipe.width == "kept" else _narrowed(key, value, recipe.width == "equal")


def _narrowed(key, value, is_equal):
    if _HEADS.fullmatch(key):
        return min(value, 2) if is_equal else value
    if _HEAD_WIDTH.fullmatch(key) or key in ("rotary_dim", "num_pos_feats"):
        return min(value, 16) if is_equal else value // 8 if value % 16 == 0 else value
    if _WIDTH.fullmatch(key) and not _NOT_WIDTH.match(key) and value >= 32:
        return 32 if is_equal else value // 8
    return value


def _with_sections(rope, fields):
    """Rotary embeddings of several axes share out half of a head's width."""
    has_axes = "mrope_section" in rope or re.search(
        "vl|4v|omni|ocr|qwen3_5|image", fields["model_type"]
    )
    if not (has_axes and "num_key_value_heads" in fields):
        return rope
    head = fields.get("head_dim") or fields["hidden_size"] // fields["num_attention_heads"]
    half = int(head * rope.get("partial_rotary_factor", 1)) // 2
    return rope | {"mrope_section": [half - 2 * (half // 3), half // 3, half // 3]}


def _fewer_layers(fields, least):
    """One layer of each kind that the config lists, and as many as it picks features from."""
    depths = {
        key: n
        for key, n in fields.items()
        if type(n) is int and n > 0 and _DEPTH.fullmatch(str(key)) and not _NOT_DEPTH.search(key)
    }
    lists = {key: value for key, value in fields.items() if isinstance(value, list | tuple)}
    small = dict(fields)
    stages = [key for key in lists if _STAGE_DEPTHS.fullmatch(key)]
    for key in stages:
        small[key] = [min(n, least) if type(n) is int else n for n in lists[key]]
    if not depths:  # a list of their kinds may be all that tells how many layers there are
        small |= {key: items[:2] for key, items in lists.items() if key.endswith("layers_types")}
    if stages or not depths:
        return small
    numbers = {key: items for key, items in lists.items() if _LAYER_NUMBERS.fullmatch(key)}
    each = {
        key: items
        for key, items in lists.items()
        if len(items) in depths.values() and key not in numbers
        if len(items) > 8 or re.search("layer|patt", key)
    }
    kinds = zip(*(items for items in each.values() if isinstance(items[0], str)), strict=False)
    firsts = {}
    for position, kind in enumerate(kinds):
        firsts.setdefault(kind, position)
    starts = [key for key, n in fields.items() if type(n) is int and _LAYER_NUMBER.fullmatch(key)]
    picked = (min(len(items), 4) for key, items in numbers.items() if re.search("out_|hook", key))
    count = max(least, len(firsts), *picked, 2 if any(fields[key] for key in starts) else 1)
    kept = sorted([*dict.fromkeys([*firsts.values(), *range(count)])][:count])
    small |= {key: min(n, count) for key, n in depths.items()}
    small |= {key: min(fields[key], count - ("end" not in key)) for key in starts}
    small |= {key: [items[i] for i in kept if i < len(items)] for key, items in each.items()}
    for key, items in numbers.items():
        places = itertools.count(1 if key == "out_indices" else 0)
        small[key] = [i if n >= 0 else -1 - i for n, i in zip(items[:count], places, strict=False)]
    if by_layer := fields.get("per_layer_config"):
        by_layer = {int(layer): own for layer, own in by_layer.items()}
        small["per_layer_config"] = {i: by_layer[n] for i, n in enumerate(kept) if n in by_layer}
    if "stage_names" in small:
        del small["stage_names"]
        small.pop("out_features", None)
    return small | {key: 0 for key in fields if key == "num_kv_shared_layers"}
