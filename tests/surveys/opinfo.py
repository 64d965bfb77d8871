"""Do the ops of PyTorch's OpInfo table import, and give PyTorch's values and gradients?

`make opinfo`, or with `ARGS="--samples 30 --fused cumsum linalg.eigh"`. docs/foreign-calls.md has
the method.
"""

import argparse
import copy
import json
import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch.testing._internal import common_methods_invocations as table
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import gkviz as gk
from gkviz.arrays.backends import as_array
from gkviz.ir.control import with_regions

OPS = {op.full_name: op for op in table.op_db if torch.float32 in op.supported_dtypes("cpu")}
SAMPLES = 8
# An op gets the worst verdict of its samples. Only the first two count as a match.
VERDICTS = ("native", "foreign", "fails in PyTorch", "refused", "raw exception", "wrong")
VALUES, GRADIENTS = 1e-4, 1e-3  # relative tolerances; a tenth of each, of the largest element
DRAWS = 150
LARGEST_GAP = 0.26  # between two distribution functions of so many draws, but once in 10,000


class Wrong(Exception):
    """gkviz gave something else than PyTorch."""


class NoOracle(Exception):
    """PyTorch itself cannot run the sample."""


class Sample(torch.nn.Module):
    """An op as a module. The sample's tensors are its inputs, and all else is fixed."""

    def __init__(self, op, sample):
        super().__init__()
        parts, structure = tree_flatten(((sample.input, *sample.args), sample.kwargs))

        def call(tensors):
            filled = [next(tensors) if torch.is_tensor(part) else part for part in parts]
            args, kwargs = tree_unflatten(filled, structure)
            returned = op(*args, **kwargs)
            if op.name == "linalg.eig":  # PyTorch refuses a gradient that depends on a phase
                return [y.detach() for y in returned], sample.output_process_fn_grad(returned)
            return returned

        self.call = call
        self.examples = lambda: [_copy(part) for part in parts if torch.is_tensor(part)]

    def forward(self, *x):
        return self.call(iter(x))


def _copy(tensor):
    """With the same strides and offset. Some ops write to their input."""
    duplicate = copy.deepcopy if tensor.layout == torch.strided else torch.clone
    return duplicate(tensor.detach()).requires_grad_(tensor.requires_grad)


def _array(thing):
    if torch.is_tensor(thing):
        return as_array(thing.to_dense())
    return np.asarray(thing)


def _results(returned):
    return [leaf for leaf in tree_leaves(returned) if leaf is not None]


def eager(module):
    """PyTorch's results, a cotangent for each, and the gradients by the input's position."""
    inputs = module.examples()
    results = _results(module(*inputs))
    seeded = torch.Generator().manual_seed(0)
    cotangents = [
        torch.randn(y.shape, dtype=y.dtype, generator=seeded) if y.requires_grad else None
        for y in results
        if torch.is_tensor(y)
    ]
    tensors = zip(filter(torch.is_tensor, results), cotangents, strict=True)
    pairs = [(y.to_dense(), g) for y, g in tensors if g is not None]
    wrt = {i: x for i, x in enumerate(inputs) if x.requires_grad and pairs}
    gradients = ()
    if wrt:
        ys, gs = zip(*pairs, strict=True)
        gradients = torch.autograd.grad(ys, list(wrt.values()), gs, materialize_grads=True)
    return results, cotangents, dict(zip(wrt, gradients, strict=True))


def runner(graph, module, results, cotangents, wrt, fused):
    """A function from a key to the graph's results and then its gradients."""
    names, inputs = [graph.inputs[i].name for i in wrt], module.examples()
    program = gk.vjp(graph, wrt=names) if names else graph
    program = gk.fuse(program) if fused else program
    pairs = zip(filter(torch.is_tensor, results), cotangents, strict=True)
    seeds = [torch.zeros_like(y) if g is None else g for y, g in pairs] if names else []

    def run(seed):
        options = {"key": gk.key(seed)} if graph.is_random else {}
        if not names:
            return _results(program(*inputs, **options))
        ys, gradients = program(*inputs, cotangent=graph.structure.build(seeds), **options)
        return [*_results(ys), *(gradients[name] for name in names)]

    return run


def require_type(ours, theirs, what):
    dtype = _array(theirs).dtype if torch.is_tensor(theirs) else _array(ours).dtype
    found, wanted = (_array(ours).dtype, _array(ours).shape), (dtype, _array(theirs).shape)
    if found != wanted:
        raise Wrong(f"{what} is {found}, not {wanted}")


def _slack(theirs, tolerance):
    return tolerance / 10 * np.abs(theirs[np.isfinite(theirs)]).max(initial=1)


def require_close(ours, theirs, tolerance, what):
    ours, theirs = _array(ours), _array(theirs)
    if theirs.dtype.kind in "biu":
        same = ours == theirs
    else:
        ours, theirs = ours.astype(np.complex128), theirs.astype(np.complex128)
        same = np.isclose(ours, theirs, tolerance, _slack(theirs, tolerance), equal_nan=True)
    if not np.all(same):
        pair = [np.real_if_close(x[~same][:3]).tolist() for x in (ours, theirs)]
        raise Wrong(f"{what} has {pair[0]} for {pair[1]}, in {np.sum(~same)} of {same.size} places")


def require_same_distribution(ours, theirs, tolerance, what):
    """Kolmogorov and Smirnov's test, of all elements together and of one weighted sum of them."""
    ours, theirs = (np.stack([_array(x).ravel() for x in xs]) for xs in (ours, theirs))
    ours, theirs = (np.nan_to_num(x.astype(np.float64), True, 0, 1, -1) for x in (ours, theirs))
    weights = np.random.default_rng(0).uniform(0.5, 1.5, ours.shape[1])
    for a, b in ((ours.ravel(), theirs.ravel()), (ours @ weights, theirs @ weights)):
        a, b, slack = np.sort(a), np.sort(b), 10 * _slack(b, tolerance)
        for x, y in ((a, b), (b, a)):
            gaps = np.searchsorted(x, x, "right") - np.searchsorted(y, x + slack, "right")
            if gaps.max(initial=0) > LARGEST_GAP * x.size:
                raise Wrong(f"{what} has another distribution")


def check(op, module, fused):
    """Raise unless the sample matches. Gives the names of the graph's foreign calls."""
    state = torch.get_rng_state()
    try:
        results, cotangents, gradients = eager(module)
    except Exception as error:
        raise NoOracle(error) from error
    is_random, state = not torch.equal(state, torch.get_rng_state()), torch.get_rng_state()
    graph = gk.from_torch(module, *module.examples())
    run = runner(graph, module, results, cotangents, list(gradients), fused)
    found, wanted = run(0), [*results, *gradients.values()]
    if not torch.equal(state, torch.get_rng_state()):
        raise Wrong("the random state has changed")
    if len(found) != len(wanted):
        raise Wrong(f"{len(found)} results for {len(wanted)}")
    labels = [(VALUES, f"result {i}") for i in range(len(results))]
    labels += [(GRADIENTS, f"the gradient of input {i}") for i in gradients]
    if is_random:
        ours = list(zip(*map(run, range(DRAWS)), strict=True))
        draws = (eager(module) for _ in range(DRAWS))
        theirs = list(zip(*([*ys, *gs.values()] for ys, _, gs in draws), strict=True))
    for i, label in enumerate(labels):
        require_type(found[i], wanted[i], label[1])
        if is_random:
            require_close(ours[i][0], found[i], 0, "a second run with the same key")
            require_same_distribution(ours[i], theirs[i], *label)
        elif op.name in ("resize_", "resize_as_"):  # the elements that it adds are uninitialised
            kept = module.examples()[0].numel()
            require_close(found[i].ravel()[:kept], wanted[i].ravel()[:kept], *label)
        elif not op.has_nondeterministic_output:  # which is `empty` and its like
            require_close(found[i], wanted[i], *label)
    nodes = (node for _, part in with_regions(graph) for node in part.nodes)
    return sorted({node.op for node in nodes if node.definition.foreign})


def samples_of(op, count):
    """So many, spread evenly from the first to the last, with their numbers."""
    torch.manual_seed(0)
    every = list(op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd))
    chosen = np.linspace(0, len(every) - 1, min(count, len(every))).round().astype(int)
    return [(int(i), Sample(op, every[i])) for i in chosen]


def _unseeded(op, *args, **kwargs):
    """The table seeds PyTorch around each random op, as a user's module does not."""
    return op(*args, **kwargs)


def judge(name, count=SAMPLES, fused=False):
    """The verdict on an op, how many samples it rests on, and its cause."""
    op, outcomes = OPS[name], []
    with (
        warnings.catch_warnings(action="ignore"),
        patch.object(table, "wrapper_set_seed", _unseeded),
    ):
        for number, module in samples_of(op, count):
            try:
                calls = check(op, module, fused)
                outcomes.append(("foreign" if calls else "native", " ".join(calls)))
            except (gk.GkvizError, Wrong, NoOracle) as error:
                verdict = {Wrong: "wrong", NoOracle: "fails in PyTorch"}.get(type(error), "refused")
                outcomes.append((verdict, f"sample {number}: {str(error).splitlines()[0]}"))
            except Exception:
                outcomes.append(("raw exception", f"sample {number}: {traceback.format_exc(-2)}"))
    verdict, cause = max(outcomes, key=lambda outcome: VERDICTS.index(outcome[0]))
    return {"verdict": verdict, "samples": len(outcomes), "cause": cause}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the ops to run, if not all")
    parser.add_argument("--samples", type=int, default=SAMPLES, help="at most so many for each op")
    parser.add_argument("--fused", action="store_true", help="run plans, and not op by op")
    parser.add_argument("--log", type=Path, help="keep verdicts here, and skip ops that matched")
    options = parser.parse_args()
    if unknown := set(options.names) - set(OPS):
        parser.error(f"the table has no {', '.join(sorted(unknown))}")
    log = options.log
    found = json.loads(log.read_text()) if log and log.exists() else {}
    for name in options.names or OPS:
        if options.names or found.get(name, {}).get("verdict") not in VERDICTS[:2]:
            found[name] = judge(name, options.samples, options.fused)
            if log:
                log.write_text(json.dumps(found, indent=1))
    for name, outcome in found.items():
        if outcome["verdict"] not in VERDICTS[:2]:
            print(f"{name}: {outcome['verdict']}, {outcome['cause']}")
    counts = Counter(outcome["verdict"] for outcome in found.values())
    share = (counts["native"] + counts["foreign"]) / len(found)
    samples = sum(outcome["samples"] for outcome in found.values())
    print(f"{share:.1%} of {len(found)} ops match, on {samples} samples:", end=" ")
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS))
    return share < 0.97 or counts["wrong"] + counts["raw exception"] > 0


if __name__ == "__main__":
    sys.exit(main())
