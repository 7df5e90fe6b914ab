"""Evaluate a PyTensor graph at compiled speed, without compiling it.

Compiling a perfusion model's density and gradient takes PyTensor 20 to 35 s, again after every edit to a
prior. Here the graph is recorded as a tape of vector instructions, which one cached Numba kernel plays.
"""

from .program import Program, unflatten
from .reference import Reference, pending_nodes, perform
from .translate import Backend, Translator

__all__ = ["Backend", "Program", "Reference", "Translator", "pending_nodes", "perform", "unflatten"]
