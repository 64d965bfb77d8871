"""Arguments for any `transformers` model, from the names in its signature and its config."""

import inspect
import itertools

import torch

LENGTH = 8


def candidates(model):
    """Sets of keyword arguments to try, the fullest first. Some are made only when reached."""
    takes = inspect.signature(model.forward).parameters
    config = model.config
    texts = [_text(takes, config)] if "input_ids" in takes else []
    media = itertools.chain(_images(takes, config), _sounds(takes, model), _others(takes, config))
    for medium in media:
        for text in texts:
            yield _completed(text | medium, takes, config)
        yield _completed(medium, takes, config)
    for text in texts:
        yield _completed(text, takes, config)
        yield _completed(text | {"use_cache": False}, takes, config)
        ids = text["input_ids"]
        books = setting(config, "num_codebooks", "num_channels", "num_quantizers", default=7)
        for shaped in (ids[..., None].repeat(1, 1, books), ids[:, None].repeat(1, books, 1)):
            yield _completed({"input_ids": shaped}, takes, config)


def setting(config, *names, default=None, part=""):
    """The first of these fields in the config, or in one inside it: first the one for `part`."""
    inner = {key: c for key, c in vars(config).items() if hasattr(c, "to_dict")}
    ordered = [*(c for key, c in inner.items() if part and part in key), config]
    for each, name in itertools.product(ordered, names):
        if found := vars(each).get(each.attribute_map.get(name, name)):
            return found
    deeper = (setting(each, *names) for each in inner.values())
    return next(filter(None, deeper), default)


def with_placeholders(kwargs, config, count):
    """The text with `count` of the tokens that stand for the features of its image or sound."""
    kind = "image" if any("pixel" in key or "image" in key for key in kwargs) else "audio"
    token = setting(config, f"{kind}_token_id", f"{kind}_token_index", default=0)
    ids = torch.randint(3, 90, (1, LENGTH))
    ids = torch.cat([ids[:, :2], torch.full((1, count), token), ids[:, 2:]], 1)
    text = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    text["mm_token_type_ids"] = (ids == token).long()
    return kwargs | {key: value for key, value in text.items() if key in kwargs}


def _text(takes, config):
    ids = torch.randint(3, min(90, setting(config, "vocab_size", default=90)), (1, LENGTH))
    mask = (torch.arange(LENGTH) < LENGTH - 1).long()[None]
    return {"input_ids": ids} | ({"attention_mask": mask} if "attention_mask" in takes else {})


def _pair(size):
    if isinstance(size, dict):
        return tuple(size.values())[:2]
    return (size[-2:][0], size[-1]) if isinstance(size, list | tuple) else (size, size)


def _images(takes, config):
    names = ["pixel_values", "pixel_values_videos", *["hidden_states"] * ("grid_thw" in takes)]
    name = next((key for key in names if key in takes), None)
    if name is None:
        return

    def field(*names, default):
        return setting(config, *names, default=default, part="vision")

    size = _pair(field("image_size", "img_size", "crop_size", default=64))
    channels = field("num_channels", default=3)
    patch = _pair(field("patch_size", default=16))[0]
    frames = field("num_frames", "frames_per_clip", default=2)
    if grid := next((key for key in ("image_grid_thw", "grid_thw") if key in takes), None):
        more = {grid: torch.tensor([[1, 4, 4]])}
        if "mm_token_type_ids" in takes:
            more["mm_token_type_ids"] = torch.zeros(1, LENGTH, dtype=torch.long)
        for depth in dict.fromkeys([field("temporal_patch_size", default=1), 1, 2]):
            yield {name: torch.randn(16, channels * depth * patch**2), **more}
        yield {name: torch.randn(16, channels, patch, patch), **more}
        return
    if "spatial_shapes" in takes:
        patches = {name: torch.randn(1, 16, channels * patch**2)}
        mask = {"pixel_attention_mask": torch.ones(1, 16, dtype=torch.long)}
        yield patches | mask | {"spatial_shapes": torch.tensor([[4, 4]])}
    # PyTorch's gradient of a batch norm is wrong for some layouts of a batch of one.
    sizes = [{"image_sizes": torch.tensor([size])}] if "image_sizes" in takes else []
    batches, stacks = [1] if "input_ids" in takes else [2, 1], [(), (frames,), (2,), (1,)]
    for stacked, more, batch in itertools.product(dict.fromkeys(stacks), [{}, *sizes], batches):
        yield {name: torch.randn(batch, *stacked, channels, *size), **more}


def _sounds(takes, model):
    config = model.config
    first = next((m.in_features for m in model.modules() if hasattr(m, "in_features")), 80)
    wide = next((m.in_channels for m in model.modules() if hasattr(m, "in_channels")), 80)
    bins = setting(config, "num_mel_bins", "feature_size", "input_feat_per_channel", part="audio")
    bins = setting(config, "feature_projection_input_dim", "input_dim", default=bins or 80)
    if "input_values" in takes:
        for shape in [(1, 1920), (1, 1, 1920), (1, 2, 1920)]:
            yield {"input_values": torch.randn(shape)}
        yield {"input_values": torch.randn(1, setting(config, "max_length", default=32), bins)}
    if "input_features" in takes:
        frames = 2 * setting(config, "max_source_positions", default=16, part="audio")
        for shape in [
            (1, 32, bins),
            (1, bins, frames),
            (1, 1, 32, bins),
            (1, 32, first),
            (1, wide, 32),
            (1, bins, 200),
        ]:
            masks = [
                key for key in ("input_features_mask", "feature_attention_mask") if key in takes
            ]
            length = shape[2] if shape[1] == bins else 32
            yield {"input_features": torch.randn(shape)} | {
                key: torch.ones(1, length, dtype=torch.long) for key in masks
            }


def _others(takes, config):
    if "past_time_features" in takes:
        length = config.context_length + max(config.lags_sequence)
        yield {
            "past_values": torch.randn(2, length),
            "past_observed_mask": torch.ones(2, length),
            "past_time_features": torch.randn(2, length, config.num_time_features),
            "future_values": torch.randn(2, config.prediction_length),
            "future_time_features": torch.randn(
                2, config.prediction_length, config.num_time_features
            ),
        }
    if "past_values" in takes:
        length = setting(config, "context_length", default=32)
        yield {"past_values": torch.randn(1, length, setting(config, "num_input_channels") or 1)}
        yield {"past_values": torch.randn(1, min(length, 128))}
    for name in {"audio_codes", "codes"} & takes.keys():
        books = setting(config, "num_quantizers", "num_codebooks", "n_codebooks", default=1)
        yield {name: torch.randint(4, (1, books, 4))}
    if "visual_feats" in takes:
        features = torch.randn(1, 4, config.visual_feat_dim)
        yield {"visual_feats": features, "visual_pos": torch.rand(1, 4, config.visual_pos_dim)}
    width = setting(config, "hidden_size", "d_model", default=32)
    for name in ("inputs", "hidden_states", "spectrogram", "flattened_patches"):
        if name in takes:
            patch = setting(config, "patch_embed_hidden_size", default=0) + 2
            for n in (width, setting(config, "model_in_dim", default=patch)):
                yield {name: torch.rand(1, LENGTH, n)}
    for name in {"inputs_embeds", "query_embeds"} & takes.keys():
        if "input_ids" not in takes:
            yield {name: torch.randn(1, LENGTH, width)}


def _completed(kwargs, takes, config):
    """With what a decoder or a prompt needs besides."""
    more = {
        "decoder_input_ids": torch.randint(3, 20, (1, 4)),
        "input_points": torch.rand(1, 1, 2, 2) * 32,
        "qformer_input_ids": torch.randint(3, 20, (1, 4)),
    }
    if "input_ids" not in kwargs and "pixel_values" in kwargs:
        more = {key: x.repeat_interleave(len(kwargs["pixel_values"]), 0) for key, x in more.items()}
    if "input_ids" in kwargs:
        corners = torch.randint(0, 20, (1, LENGTH, 4)).cumsum(-1)
        more["bbox"] = corners
    return kwargs | {key: value for key, value in more.items() if key in takes}
