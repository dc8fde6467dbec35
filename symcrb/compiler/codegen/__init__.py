"""Expressions as source files in Python, C, MATLAB, Julia and R.

    request -> the kernels' lowering and guard -> tidy -> check -> languages -> files

The expressions are lowered to a tape, as a kernel's are, and that is run on traced values with the
kernels' rules for errors. The trace is what the check runs, and what every language prints.
"""

from symcrb.compiler.codegen.generator import checked, generate, printer_for, write
from symcrb.compiler.codegen.names import identifier

__all__ = ["checked", "generate", "identifier", "printer_for", "write"]
