"""What the explorer's controls can change, and the Python that gives the same."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gkviz.errors import GkvizError
from gkviz.expander.policy import Policy
from gkviz.expander.spellings import covers
from gkviz.ir.gpu_arrays import is_on_gpu
from gkviz.ir.graph import Graph
from gkviz.views.program import Program


@dataclass(frozen=True)
class Settings:
    dtypes: Mapping[str, str] = field(default_factory=dict)  # by input
    sizes: Mapping[str, int] = field(default_factory=dict)
    recompute: str = ""  # "none" or "min_cut"; empty for the graph as it is
    training: bool = False  # whether what is expanded, fused and run includes the backward pass
    policy: Policy = field(default_factory=Policy)
    split: tuple[str, ...] = ()
    merge: bool = True
    # The rest say how to run it.
    fused: bool = False
    backend: str = "numpy"
    data: str = "if cheap"  # or "always"; or "random", for want of arrays

    @staticmethod
    def of(program: Program) -> Settings:
        """Those under which the explorer shows just what it was given."""
        on_gpu = any(map(is_on_gpu, (program.given or {}).values()))
        settings = Settings(backend="cupy" if on_gpu else "numpy")
        if (plan := program.plan) is None:
            return settings
        split = tuple(sorted(value.name for value in plan.split))
        policy = plan.policy or Policy()
        return replace(settings, policy=policy, split=split, merge=plan.merge, fused=True)

    def changed(self, control: list[str], value: Any) -> Settings:
        """The settings once a control, such as `["size", "B"]`, has been given a value."""
        match control:
            case ["dtype", name]:
                return replace(self, dtypes={**self.dtypes, name: value})
            case ["size", name]:
                others = {other: size for other, size in self.sizes.items() if other != name}
                return replace(self, sizes=others | ({name: _size(value)} if value.strip() else {}))
            case ["policy", option]:
                return replace(self, policy=replace(self.policy, **{option: value}))
            case ["expand", op]:
                return replace(self, policy=_switched(self.policy, op, value))
            case ["split", name]:
                rest = tuple(other for other in self.split if other != name)
                return replace(self, split=(*rest, name) if value else rest)
        return replace(self, **{control[0]: value})

    def as_python(self, program: Program, graph: Graph, starts_from_loss: bool) -> list[str]:
        """The calls that these settings stand for. `graph` is the program's, retraced and bound."""
        first, lines = Settings.of(program), []
        changed = {n: d for n, d in self.dtypes.items() if d != str(program.graph[n].dtype)}
        for name, dtype in changed.items():
            shape = tuple(
                s if s is None or type(s) is int else str(s) for s in graph[name].shape or ()
            )
            lines.append(f"{_item(name)} = gk.spec({shape!r}, {dtype!r})")
        if changed:
            lines.append(f"graph = gk.trace({', '.join([graph.name, *program.call])})")
        if self.sizes:
            plain = all(map(str.isidentifier, self.sizes))
            sizes = ", ".join(f"{name}={size}" for name, size in self.sizes.items())
            lines.append(f"graph = graph.bind({sizes if plain else f'**{self.sizes!r}'})")
        if self.recompute or self.training:
            option = f", recompute={self.recompute!r}" if self.recompute else ""
            source = "forward, wrt" if program.graph.gradients else "graph"
            lines.append(f"step = gk.{'grad' if starts_from_loss else 'vjp'}({source}{option})")
        if (self.policy, self.split) != (first.policy, first.split):
            is_step = self.training or (self.recompute and program.graph.gradients)
            options = ["step" if is_step else "graph"]
            options += [f"gk.{self.policy!r}"] if self.policy != Policy() else []
            options += [f"split={list(self.split)!r}"] if self.split else []
            options += [] if self.merge else ["merge=False"]
            lines.append(f"plan = gk.fuse({', '.join(options)})")
        return lines


def _size(text: str) -> int:
    if not text.strip().isdecimal():
        raise GkvizError(f"{text!r} is not a size", "Type a whole number, or nothing to unbind it.")
    return int(text)


def _switched(policy: Policy, op: str, expand: bool) -> Policy:
    def without(names: Any) -> tuple[str, ...]:
        return tuple(name for name in names if name != op and not covers(name, op))

    if policy.only and (expand or without(policy.only)):
        return replace(policy, only=(*without(policy.only), *[op] * expand))
    enable, disable = without(policy.enable), without(policy.disable)
    if expand and len(disable) < len(policy.disable):
        return replace(policy, disable=disable)
    if expand:
        return replace(policy, enable=(*enable, op))
    return replace(policy, only=(), enable=enable, disable=(*disable, op))


def _item(path: str) -> str:
    """`params.layers.0` as `params['layers'][0]`."""
    root, *keys = path.split(".")
    return root + "".join(f"[{key if key.isdecimal() else repr(key)}]" for key in keys)
