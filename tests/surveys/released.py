"""Programs that the first release traces must still trace, and give NumPy's result.

One that NumPy refuses, as it does `ints += 0.5`, need only trace. The release is taken from git,
and runs in a process of its own.
"""

import io
import os
import pickle
import random
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import gkviz as gk

RELEASE = "2507fbd"
PREAMBLE = """
import copy, functools, json, pickle
import numpy as np, scipy.linalg, scipy.signal, scipy.sparse, scipy.special, scipy.stats
import gkviz as gk
from numpy import arange, tanh
TABLE, RNG = np.arange(12.0).reshape(3, 4), np.random.default_rng(0)
"""
# Plain arrays beside traced ones. A trace now makes these fillable, which none of them may notice.
IDIOMS = [
    "m = np.zeros(4); m[1:] = np.arange(3); m += 1; return x * m",
    "m = np.eye(4); m[m == 0] = 0.5; return x @ np.linalg.inv(m) * float(np.linalg.det(m))",
    "return x @ np.linalg.svd(np.ones((4, 4)) + np.diag([1, 2, 3, 4])).U ** 2",
    "return x @ scipy.linalg.expm(np.tri(4)) * scipy.special.logsumexp(np.ones(3))",
    "return x @ scipy.sparse.diags(np.ones(3), 1).toarray() + scipy.stats.norm.cdf(arange(4))",
    "return x * scipy.signal.convolve(np.ones(4), np.hanning(3), 'same')",
    "return x * np.ma.masked_less(np.arange(4), 2).filled(9)",
    "return x @ np.asarray(np.matrix(np.eye(4)) * np.matrix(np.ones((4, 4))))",
    "m = np.zeros(2); m.resize(4); return x + m",
    "m = np.arange(4); np.random.default_rng(0).shuffle(m); return x[:, m]",
    "np.random.seed(0); m = np.random.permutation(4); np.random.shuffle(m); return x[:, m]",
    "r = np.random.default_rng(np.random.default_rng(1)); return x * r.spawn(1)[0].random(4)",
    "return x * scipy.stats.norm.rvs(size=4, random_state=np.random.default_rng(0))",
    "m = np.ones(4); [v.fill(2) for v in np.nditer(m, [], ['readwrite'])]; return x * m",
    "return x * np.vectorize(lambda v: v + 1)(np.ones(4)) + np.apply_along_axis(sum, 0, TABLE)",
    "return x.reshape(np.array([4, 3])).sum(tuple(np.arange(1)))",
    "return x * len(json.dumps(np.ones(2).tolist())) * len(str(np.ones(2)) + repr(TABLE))",
    "return x + pickle.loads(pickle.dumps(TABLE)) + copy.deepcopy(np.ones(4))",
    "return x * np.array([(1, 2.0)], 'i4,f8')['f1'] * len(np.array(['a', 'b']))",
    "return x * int(np.prod(x.shape)) * np.size(a=x) * np.ndim(x) / np.sqrt(np.shape(x)[1])",
    "return functools.reduce(np.add, map(np.sum, x)) + tanh(np.concatenate([x[0], np.ones(1)]))",
    "m = np.zeros(4); np.add.at(m, [0, 0], 1); np.multiply(m, 2, out=m); return np.where(m, x, 1)",
    "q, r = np.divmod(np.arange(4), 3); m = np.ones(4); m.flat[0] = 3; return x * q + r * m",
    "m = np.ones(4); y = x * m; m[:] = 2; return y + x * m",
    "return x * isinstance(np.ones(2).max(), float) * np.isscalar(np.ones(2) @ np.ones(2))",
    "return x * np.fromfunction(lambda i, j: i + j, (3, 4)) * np.mgrid[:3, :4][0] + np.r_[1:5]",
    "m = np.empty(4); m.fill(2); return gk.softmax(m) * x, np.zeros(2), TABLE",
    "return x * np.ones(4).view(np.int64).astype(bool) * np.frombuffer(np.ones(4).tobytes())",
    "m = TABLE.T.copy(); m.sort(0); m.shape = (3, 4); return x * m * m.item(1)",
]


def augmented(seed):
    """Random `+=` on names and views, with growing shapes and changing dtypes among them."""
    draw, names, lines = random.Random(seed), ["x", "n"], []
    forms = "{} | {}[0] | {}[::-1] | {}.T | {}.reshape(-1)[:4] | {}.copy() | {} * 2 | {}.sum(0)"
    forms += " | np.broadcast_to({}, (3, 4)) | {}.astype('float32') | {}.max() | np.ravel({})"
    for i in range(8):
        a, b = draw.choices(names, k=2)
        if draw.random() < 0.6:
            lines.append(f"v{i} = " + draw.choice(forms.split(" | ")).format(a))
            names.append(f"v{i}")
        else:
            lines.append(f"{a} {draw.choice(['+=', '-=', '*='])} {draw.choice([b, '2', '0.5'])}")
    return "; ".join([*lines, f"return {', '.join(names)}"])


def function(body):
    names = {}
    exec(f"{PREAMBLE}\ndef f(x, n): {body}", names)
    return names["f"]


def arguments():
    return np.random.default_rng(0).normal(size=(3, 4)), np.arange(4)


def traced(body):
    return gk.trace(function(body), *arguments())(*arguments())


def or_none(run, *args):
    try:
        return run(*args)
    except Exception:
        return None


def agree(got, want):
    got, want = (y if isinstance(y, tuple) else (y,) for y in (got, want))
    pairs = zip(got, want, strict=True)
    return all(np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-5, 1e-5) for a, b in pairs)


def in_the_release():
    root = Path(__file__).parents[2]
    archive = subprocess.check_output(["git", "archive", RELEASE, "gkviz"], cwd=root)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        command = [sys.executable, "-P", __file__, "--results"]
        return pickle.loads(
            subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folder})
        )


def main():
    bodies = [*IDIOMS, *map(augmented, range(2000))]
    if "--results" in sys.argv:
        sys.stdout.buffer.write(pickle.dumps([or_none(traced, body) for body in bodies]))
        return False
    then = {body: y for body, y in zip(bodies, in_the_release(), strict=True) if y is not None}
    changed, refused, failed = 0, 0, 0
    for body, old in then.items():
        new, numpys = or_none(traced, body), or_none(function(body), *arguments())
        if new is None or not (numpys is None or agree(new, numpys)):
            failed += 1
            print("does not trace:" if new is None else "differs from NumPy:", body)
        else:
            refused += numpys is None
            changed += numpys is not None and not agree(new, old)
    print(f"{len(then) - failed} of the {len(then)} programs that {RELEASE} traces still trace.")
    print(f"{changed} now give another result, which is NumPy's. NumPy itself refuses {refused}.")
    return failed > 0


if __name__ == "__main__":
    raise SystemExit(main())
