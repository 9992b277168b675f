"""The documented names and signatures, which scripts/snapshot-api writes to public_api.txt."""

import ast
import inspect
import re
import sys
from pathlib import Path

import typer.main

import baracuda_core as bc
import baracuda_jax
import baracuda_torch
from baracuda_core import catalog, formats, text
from baracuda_core.catalog import surface
from baracuda_core.cli import app

SNAPSHOT = Path(__file__).with_name("public_api.txt")
_ROOT = Path(__file__).parents[2]
_FOR_CONTRIBUTORS = {"adding-an-op.md", "architecture.md"}
_MANUAL = [
    page.read_text()
    for page in (_ROOT / "README.md", *_ROOT.glob("docs/*.md"))
    if page.name not in _FOR_CONTRIBUTORS
]
# Each word that the manual writes as code.
DOCUMENTED = {
    word
    for page in _MANUAL
    for code in re.findall(r"```.*?```|`[^`]+`", page, re.DOTALL)
    for word in re.findall(r"\w+", code)
}
# A word such as `shape` does not say whose member it is, so these are listed.
MEMBERS = {
    **dict.fromkeys(["Adam", "AdamW", "LAMB", "SGD"], "load_state_dict step"),
    "Checkpoint": "config shapes",
    "Grammar": "after",
    "Graph": "replay",
    "Plan": "run",
    "Precision": "",
    "QuantTensor": "data dequantize device format map matmul nbytes parts select shape to",
    "Tensor": "device dtype item numpy shape strides",
    "Tokenizer": "encode encode_chat from_folder from_gguf pieces render_chat",
}
_RETURNED = {"Checkpoint", "Plan", "Precision", "Tensor", "Tokenizer"}  # users never construct them


class _Opaque:
    def __repr__(self):
        return "..."


def _plain(parameter):
    default = parameter.default
    literal = default is parameter.empty or isinstance(default, int | float | str | tuple | None)
    return parameter.replace(annotation=parameter.empty, default=default if literal else _Opaque())


def _signature(function, without=()):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ""
    return str(inspect.Signature([_plain(p) for p in parameters if p.name not in without]))


def _lines(name, value):
    short = name.rpartition(".")[2]
    if short not in _RETURNED:
        yield name + _signature(value)
    members = [*MEMBERS.get(short, "").split(), *getattr(value, "_fields", ())]
    for member in sorted(member for member in members if hasattr(value, member)):
        found = getattr(value, member)
        yield f"{name}.{member}{_signature(found) if inspect.isroutine(found) else ''}"


def _exports(module):
    own = (
        name
        for name, value in vars(module).items()
        if callable(value) and getattr(value, "__module__", "").startswith(module.__name__)
    )
    names = set(getattr(module, "__all__", own)) - {*catalog.names(), *catalog.added()}
    for name in sorted(name for name in names if name in DOCUMENTED or name in MEMBERS):
        if name in _RETURNED and name in DOCUMENTED:
            yield f"{module.__name__}.{name}"
        yield from _lines(f"{module.__name__}.{name}", getattr(module, name))


def current():
    """Ops appear once, since all packages make them from one entry, and two show the keywords."""
    lines = []
    for module in (bc, formats, text, baracuda_torch, baracuda_jax):
        lines += _exports(module)
    for package, found in ((baracuda_torch, surface.TORCH), (baracuda_jax, surface.JAX)):
        for name in found.lazy_modules:
            lines += _exports(getattr(package, name))
    for package in (bc.ops, baracuda_torch, baracuda_jax):
        for name in ("add", "dropout"):
            lines += _lines(f"{package.__name__}.{name}", getattr(package, name))
    for op in sorted(catalog.all_ops(), key=lambda op: op.name):
        lines.append(f"op {op.name}{_signature(getattr(bc.ops, op.name), ('out', 'prefer'))}")
    root = typer.main.get_command(app)
    for name, command in sorted({"": root, **root.commands}.items()):
        options = [o for p in command.params for o in p.opts + p.secondary_opts if o[0] == "-"]
        lines += [" ".join(f"baracuda {name} {option}".split()) for option in ("", *options)]
    return lines


def _parameters(signature):
    """The positional ones in order, and all as {name: default}. * and ** count as optional."""
    given = ast.parse(f"def f({signature}: ...").body[0].args
    ordered = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(ordered) - len(given.defaults)) + given.defaults + given.kw_defaults
    named = {a.arg: d and ast.unparse(d) for a, d in zip(ordered + given.kwonlyargs, defaults)}
    named.update({star: "" for star, a in (("*", given.vararg), ("**", given.kwarg)) if a})
    return [a.arg for a in ordered], named


def _serves(old, new):
    if not old or not new:
        return not old
    (old_order, before), (new_order, after) = _parameters(old), _parameters(new)
    kept = all(n in after and d in (None, after[n]) for n, d in before.items())
    optional = all(default is not None for name, default in after.items() if name not in before)
    return kept and optional and new_order[: len(old_order)] == old_order


def breaks(old_lines, new_lines):
    """New names and new optional parameters break nothing."""
    new = dict(line.partition("(")[::2] for line in new_lines)
    for line in old_lines:
        name, _, signature = line.partition("(")
        if name not in new:
            yield f"{name} is gone"
        elif not _serves(signature, new[name]):
            yield f"{line} is now ({new[name]}"


if __name__ == "__main__":
    lines = current()
    broken = [*breaks(SNAPSHOT.read_text().splitlines(), lines)]
    if broken and "--breaking" not in sys.argv:
        sys.exit("\n".join([*broken, "pass --breaking if this is meant"]))
    SNAPSHOT.write_text("\n".join(lines) + "\n")
