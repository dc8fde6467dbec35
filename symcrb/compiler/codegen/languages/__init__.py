"""One printer for each language."""

from symcrb.compiler.codegen.languages.c import C
from symcrb.compiler.codegen.languages.julia import Julia
from symcrb.compiler.codegen.languages.language import Language
from symcrb.compiler.codegen.languages.matlab import Matlab
from symcrb.compiler.codegen.languages.python import Python
from symcrb.compiler.codegen.languages.r import R

LANGUAGES: dict[str, type[Language]] = {
    "python": Python,
    "c": C,
    "matlab": Matlab,
    "julia": Julia,
    "r": R,
}
