"""Write docs/api.md from the public names' docstrings: python docs/make_api.py"""

import functools
import importlib
import inspect
import re
import textwrap
from pathlib import Path

PACKAGES = ("imaging", "models", "inference", "diagnostics")


def signature(value):
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return ""
    if inspect.isclass(value):
        value = value.__new__ if value.__init__ is object.__init__ else value.__init__
    parameters = inspect.signature(value).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls", "_cls")]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(bare)))


def members(owner):
    """The public methods and properties that a class has from this package."""
    ours = [base for base in reversed(owner.__mro__) if base.__module__.startswith("cardiobayes.")]
    fields = getattr(owner, "__dataclass_fields__", ())  # a field's default can be a function
    for name in {name: None for base in ours for name in vars(base) if name[0] != "_" and name not in fields}:
        member = getattr(owner, name)
        if inspect.isroutine(member) or isinstance(member, property | functools.cached_property):
            yield name, member


def entry(name, value):
    if isinstance(value, dict):
        return f"{name}\n\nA mapping with the keys {', '.join(value)}."
    parts = [name + signature(value), inspect.cleandoc(value.__doc__ or "")]
    for method, member in members(value) if inspect.isclass(value) else ():
        text = textwrap.indent(inspect.cleandoc(member.__doc__ or ""), "    ")
        parts.append(f"{name}.{method}{signature(member)}\n{text}".rstrip())
    return "\n\n".join(filter(None, parts))


def page():
    lines = [
        "# API",
        "",
        "Look up any public function or class here. A class is followed by its methods and properties.",
        "`help(name)` gives the same text, and `python docs/make_api.py` writes this page from it.",
    ]
    for package in (importlib.import_module(f"cardiobayes.{name}") for name in PACKAGES):
        lines += ["", f"## {package.__name__}", "", package.__doc__]
        for name in sorted(package.__all__, key=str.lower):
            lines += ["", f"### {name}", "", "```text", entry(name, getattr(package, name)), "```"]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
