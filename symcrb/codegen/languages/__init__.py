"""One printer for each language."""

from symcrb.codegen.languages.c import C
from symcrb.codegen.languages.julia import Julia
from symcrb.codegen.languages.language import Language
from symcrb.codegen.languages.matlab import Matlab
from symcrb.codegen.languages.python import Python

LANGUAGES: dict[str, type[Language]] = {"python": Python, "c": C, "matlab": Matlab, "julia": Julia}
