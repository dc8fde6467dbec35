"""C: a function for one point, and one for arrays of points."""

from collections.abc import Sequence

from symcrb.compiler.codegen.languages.c_lanes import LanesC, suits_lanes
from symcrb.compiler.codegen.languages.c_point import PointC

_IF_NARROW = """// Without AVX-512, one point at a time is about as quick, or quicker.
#if !defined(__AVX512F__) && !defined(SYMCRB_LANES)"""


class C(PointC):
    def array_parts(self, printed: Sequence[str]) -> list[str]:
        one_by_one = super().array_parts(printed)
        if not (self.args and suits_lanes(self.block)):
            return one_by_one
        in_lanes = LanesC(self.name, self.request, self.block).array_parts(printed)
        return [_IF_NARROW, *one_by_one, "#else", *in_lanes, "#endif"]
