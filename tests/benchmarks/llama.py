"""A Llama of 70 billion parameters on the meta device: imported, differentiated, fused, drawn."""

import resource
import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import gkviz as gk
from tests.benchmarks.timing import print_table

CONFIG = LlamaConfig(
    vocab_size=128_256,
    hidden_size=8192,
    intermediate_size=28_672,
    num_hidden_layers=80,
    num_attention_heads=64,
    num_key_value_heads=8,
    max_position_embeddings=8192,
)


def build():
    with torch.device("meta"):
        return LlamaForCausalLM(CONFIG).bfloat16()


def main():
    rows = []

    def stage(label, run):
        start = time.process_time()
        result = run()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        rows.append([label, f"{time.process_time() - start:.1f}", f"{peak / 1024:.0f}"])
        return result

    ids = gk.spec((1, 2048), "int64")
    model = stage("The module, with PyTorch loaded", build)
    graph = stage("from_torch", lambda: gk.from_torch(model, ids, labels=ids, use_cache=False))
    summary = stage("summary", lambda: gk.summary(graph))
    assert summary.parameters == model.num_parameters()
    step = stage("grad", lambda: gk.grad(graph))
    plan = stage("fuse", lambda: gk.fuse(step))
    picture = stage("explore and to_svg", lambda: gk.explore(plan).to_svg())
    assert "<svg" in picture
    print_table(["Stage", "CPU time, s", "Peak resident memory so far, MiB"], rows)
    print(
        f"\n{model.num_parameters():,} parameters, {len(graph.nodes):,} nodes, "
        f"{len(step.nodes):,} with gradients, {len(plan.kernels):,} kernels"
    )


if __name__ == "__main__":
    main()
