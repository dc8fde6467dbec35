"""Expressions as source files in Python, C, MATLAB and Julia.

    request -> lower -> guard -> tidy -> check -> languages -> files

The expressions are lowered to one trace (`special/trace.py`). The guard adds a running bound on
its error. That trace is what the check runs, and what every language prints.
"""

from symcrb.compiler.codegen.generator import checked, generate, printer_for, write
from symcrb.compiler.codegen.names import identifier

__all__ = ["checked", "generate", "identifier", "printer_for", "write"]
