"""Whole models give PyTorch's outputs and gradients, op by op and fused."""

import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn
from torch.export import Dim

import gkviz as gk
from tests.frontends.torch_checks import assert_close, check

SMALL = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4}
IDS = torch.randint(50, (2, 6), generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def llama(**options):
    options = {"vocab_size": 50, "num_hidden_layers": 2, "num_key_value_heads": 2} | options
    return hf.LlamaForCausalLM(hf.LlamaConfig(**SMALL, **options, initializer_range=0.3))


def gpt2():
    config = hf.GPT2Config(vocab_size=50, n_embd=16, n_layer=2, n_head=2, initializer_range=0.3)
    return hf.GPT2LMHeadModel(config).eval()


def ops(graph):
    return {node.op for node in graph.nodes}


@pytest.mark.parametrize("training", [False, True])
def test_resnet(training):
    config = hf.ResNetConfig(
        embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1], layer_type="basic"
    )
    model = hf.ResNetForImageClassification(config).train(training)
    graph = check(model, torch.randn(2, 3, 32, 32))
    assert {"conv2d", "batch_norm", "max_pool2d", "linear"} <= ops(graph)


def test_vit():
    config = hf.ViTConfig(**SMALL, num_hidden_layers=2, image_size=8, patch_size=4)
    graph = check(hf.ViTForImageClassification(config), torch.randn(2, 3, 8, 8))
    assert {"linear", "layer_norm", "gelu", "scaled_dot_product_attention"} <= ops(graph)


def test_gpt2_with_its_loss_and_tied_weights():
    mask = torch.tensor([[1] * 6, [1] * 4 + [0] * 2])
    graph = check(gpt2(), IDS, attention_mask=mask, labels=IDS, use_cache=False)
    assert [value.name for value in graph.inputs] == ["input_ids", "attention_mask", "labels"]
    assert "lm_head.weight" not in graph.parameters and graph["loss"].shape == ()


def test_llama_at_sizes_other_than_the_example():
    model, sizes = llama(), {"input_ids": {0: Dim("B"), 1: Dim("T", max=64)}}
    graph = gk.from_torch(model, IDS, use_cache=False, dynamic_shapes=sizes)
    assert graph["logits"].shape == ("B", "T", 50)
    assert ("model", "layers", "1", "mlp", "up_proj") in {node.scope for node in graph.nodes}
    assert graph.producers[graph["down_proj"]].scope[-1] == "down_proj"
    check(model, torch.randint(50, (3, 9)), use_cache=False, graph=graph)
    assert_close(graph(IDS[:1, :1]).logits, model(IDS[:1, :1]).logits)


def test_a_cache_comes_out_and_goes_back_in():
    model = llama(num_hidden_layers=1)
    with torch.no_grad():
        wanted = model(IDS[:, :5])
    found = gk.from_torch(model, IDS[:, :5])(IDS[:, :5])
    assert type(found) is type(wanted) and type(found.past_key_values) is hf.DynamicCache
    assert_close(found.past_key_values.layers[0].keys, wanted.past_key_values.layers[0].keys)
    step = gk.from_torch(model, IDS[:, 5:], past_key_values=wanted.past_key_values)
    assert wanted.past_key_values.get_seq_length() == 5
    assert_close(step(IDS[:, 5:], found.past_key_values).logits, model(IDS).logits[:, 5:])


def test_llama_on_the_meta_device_does_everything_but_run():
    with torch.device("meta"):
        model = llama(num_hidden_layers=1).bfloat16()
    ids = gk.spec(("B", "T"), "int64")
    graph = gk.from_torch(model, ids, labels=ids, use_cache=False)
    assert graph.parameters["lm_head.weight"] == gk.spec((50, 16), "bfloat16")
    assert [node.name for node in graph.opaque_nodes] == ["model.rotary_emb.inv_freq"]
    assert "<svg" in gk.explore(gk.fuse(gk.grad(graph))).to_svg()
    with pytest.raises(gk.GkvizError, match="meta device"):
        graph(IDS, IDS)


@pytest.mark.parametrize("training", [False, True])
def test_transformer_encoder(training):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    padding = torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    model = nn.TransformerEncoder(layer, 2).train(training)
    check(model, torch.randn(2, 5, 8), src_key_padding_mask=padding, fused=training)


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_recurrent_layers_stay_whole(kind):
    model = kind(3, 4, num_layers=2, bidirectional=True, batch_first=True)
    graph = gk.from_torch(model, gk.spec(("B", "T", 3)))
    check(model, torch.randn(2, 5, 3), graph=graph)
    assert [node.op for node in graph.nodes].count(kind.__name__.lower()) == 4


def test_pretrained_distilgpt2():
    try:
        model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    except OSError as error:
        pytest.skip(f"distilgpt2 cannot be downloaded: {error}")
    ids = torch.tensor([[464, 3139, 286, 4881, 318]])
    wanted = model(ids).logits.detach()
    np.testing.assert_allclose(gk.from_torch(model, ids)(ids).logits, wanted, atol=1e-3)


def test_gpt2_is_cut_and_edited_as_hooks_do_it():
    model, seen = gpt2(), {}
    graph = gk.from_torch(model, IDS, use_cache=False)
    block = model.transformer.h[1]
    block.mlp.register_forward_hook(lambda _, args, y: seen.update(x=args[0], y=y))
    before = model(IDS).logits
    mlp = graph.extract(scope="h.1.mlp")
    assert len(mlp.parameters) == len(list(block.mlp.parameters()))
    assert_close(mlp(seen["x"].detach().numpy())[0], seen["y"])
    assert_close(graph.extract(mlp.inputs)(IDS.numpy())[0], seen["x"])

    def silence(heads):
        heads = heads * 1
        heads[..., 8:] = 0
        return heads

    block.attn.c_proj.register_forward_pre_hook(lambda _, args: silence(args[0]))
    after = model(IDS).logits
    assert not torch.allclose(before, after, atol=1e-2)
    (heads,) = graph.extract(scope="h.1.attn.c_proj").inputs
    assert_close(graph.edit({heads.name: silence}).extract(graph.outputs)(IDS.numpy())[0], after)
