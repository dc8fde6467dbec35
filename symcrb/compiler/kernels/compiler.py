"""Turn sympy expressions into a graph of operations, in which equal parts are one node."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import Any

import mpmath
import sympy as sp
from sympy.logic.boolalg import BooleanAtom
from sympy.matrices.expressions.matexpr import MatrixElement

from symcrb.compiler.kernels import doubled, linalg, logic, operations
from symcrb.compiler.kernels.arrays import holds, holds_arrays, may_be_complex, symbols_of
from symcrb.compiler.kernels.body import Phase, SummandGraph
from symcrb.compiler.kernels.breakpoints import with_sums_outside
from symcrb.compiler.kernels.engine import Engine
from symcrb.compiler.kernels.functions import FUNCTIONS, FloorDivide, Function
from symcrb.compiler.kernels.fusion import TieredTape
from symcrb.compiler.kernels.gather import Gather
from symcrb.compiler.kernels.integrals import (
    Integration,
    by_quadrature,
    log_scale_of,
    scaled,
    two_parts,
)
from symcrb.compiler.kernels.integrand import replaced
from symcrb.compiler.kernels.logspace import is_wide, rewrite_scaled
from symcrb.compiler.kernels.matrices import InverseEntry, entries
from symcrb.compiler.kernels.opaque import through_sympy
from symcrb.compiler.kernels.operations import DIVIDE, MULTIPLY, Node, Operation
from symcrb.compiler.kernels.primitives import Run, Special
from symcrb.compiler.kernels.rewrite import rewrite, written_out
from symcrb.compiler.kernels.summation import Summation
from symcrb.compiler.kernels.tape import Tape
from symcrb.errors import ModelError
from symcrb.special import InverseForm, InverseTrace, Primitive
from symcrb.special.ball import Ball
from symcrb.special.primitive import settled

_RELATIONS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le,
    ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_LARGEST_MULTIPLIED_POWER = 16
_LONGEST_INNER = 32  # sum inside another that is written out, such as a row times the parameters
_FORMS = (InverseForm, InverseEntry, InverseTrace)
_SHARED_STEPS = (*_FORMS, sp.Sum, sp.Trace, sp.Determinant, MatrixElement)
_ROUGH = (sp.sin, sp.cos, sp.tan, sp.sinc, sp.besselj, sp.Mod, sp.frac, sp.floor, sp.ceiling)
_COUNTING = (sp.gamma, sp.loggamma, sp.factorial, sp.binomial, sp.beta, sp.RisingFactorial)


def compile_engine(outputs: Sequence[sp.Basic], args: Sequence[sp.Symbol]) -> Engine:
    tape = Lowering(args, rewrite).tape(outputs)
    return Engine(tape, partial(_in_logs, tape, outputs, args))


def _in_logs(tape: Tape, outputs: Sequence[sp.Basic], args: Sequence[sp.Symbol]) -> Tape | None:
    """The same outputs by way of logs, or None if that would be the same computation."""
    differs = False

    def rule(expr: sp.Basic) -> sp.Basic | None:
        nonlocal differs
        form = rewrite_scaled(expr)
        differs = differs or (form is not None and form != rewrite(expr))
        return form

    forms: dict[sp.Basic, sp.Basic] = {}
    for node in tape.nodes:
        if isinstance(node.operation, Integration | Summation):
            forms.update(node.operation.in_two_parts)
    tape = Lowering(args, rule).tape([replaced(x, forms) if forms else x for x in outputs])
    return tape if differs else None


class AsItStands(sp.Function):
    """Its argument, which is built as it is unless the rule has a form for this whole."""


class Lowering:
    """`rule` gives the stabler form of an expression, or None if it has none.

    `termwise` says which sums are added up term by term, if not the kernels' own choice.
    """

    adder = operations.Total

    def __init__(
        self,
        args: Sequence[sp.Symbol],
        rule: Callable[..., sp.Basic | None],
        termwise: Callable[[sp.Sum], bool] | None = None,
    ) -> None:
        self.rule, self.termwise = rule, termwise or _is_termwise
        self.arguments = [Node(Operation()) for _ in args]
        self._nodes: dict[Any, Node] = dict(zip(args, self.arguments, strict=True))
        self._columns: dict[Node, dict[sp.Basic, int]] = {}
        self._groups: dict[Any, tuple[Node, _Members]] = {}

    def tape(self, outputs: Sequence[sp.Basic]) -> Tape:
        return TieredTape(self.arguments, list(map(self.node, outputs)))

    def node(self, expr: sp.Basic) -> Node:
        if expr not in self._nodes:
            node = self._nodes[expr] = self._new(expr)
            node.source = expr if node.source is None else node.source
        return self._nodes[expr]

    def _new(self, expr: sp.Basic) -> Node:
        if isinstance(expr, MatrixElement) and isinstance(expr.parent, sp.MatrixSymbol):
            gather = Gather(expr.parent.name, self._counts(expr.i))
            return self._apply(gather, sp.Symbol(expr.parent.name), expr.i, expr.j)
        if isinstance(expr, sp.Sum) and holds_arrays(expr) and self.termwise(expr):
            return self._summation(expr)
        stabler = None if expr.is_Atom else self.rule(expr)
        return self._build(expr) if stabler is None else self.node(stabler)

    def _apply(self, operation: Operation, *args: sp.Basic) -> Node:
        return Node(operation, tuple(map(self.node, args)))

    def _build(self, expr: Any) -> Node:
        kind = type(expr)
        if kind is AsItStands:
            return self._build(*expr.args)
        if kind is sp.Indexed:
            gather = Gather(expr.base.name, self._counts(expr.indices[0]))
            return self._apply(gather, expr.base.label, *expr.indices)
        if isinstance(expr, BooleanAtom) or (expr.is_Atom and expr.is_number):
            return Node(operations.Constant(expr))
        if expr.is_Symbol:
            raise ModelError(f"the expression holds {expr}, which is not among the arguments")
        if expr.is_Add:
            return self._total(expr.args)
        if expr.is_Mul:
            return self._product(expr.args)
        if expr.is_Pow:
            return self._power(*expr.args)
        if kind is sp.floor and (parts := sp.fraction(expr.args[0]))[1] != 1:
            return self._apply(FloorDivide(), *parts)
        if kind in operations.UNARY or kind in FUNCTIONS:
            return self._apply(operations.UNARY.get(kind) or FUNCTIONS[kind], *expr.args)
        if isinstance(expr, InverseForm | InverseEntry):
            return self._form(expr)
        if isinstance(expr, operations.Implicit):
            return self._apply(expr.operation, *expr.args)
        if isinstance(expr, operations.Joint):
            step, position, *operands = expr.args
            if (key := (step, *operands)) not in self._nodes:
                self._nodes[key] = self._apply(step.operation, *operands)
            return Node(operations.Pick(int(position)), (self._nodes[key],))
        if isinstance(expr, Primitive):
            return self._primitive(expr)
        if isinstance(expr, sp.Integral) and (swapped := with_sums_outside(expr)) is not None:
            return self.node(swapped)
        if isinstance(expr, sp.Sum) and self.termwise(expr):
            return self._summation(expr)
        if isinstance(expr, sp.Integral | sp.Sum):
            return self._integration(expr, 0)
        if kind is by_quadrature:
            return self._integration(expr.args[0], 0)
        if kind in (log_scale_of, scaled):
            return self._integration(expr.args[0], 1 if kind is log_scale_of else 2)
        if isinstance(expr, sp.Determinant):
            matrix = entries(expr.arg)
            return self._apply(linalg.Determinant(matrix.rows), *matrix.flat())
        return self._choice(expr) or self._other(expr)

    def _counts(self, index: sp.Expr) -> bool:
        """Whether it goes up by one from each term of a sum to the next."""
        return False

    def _total(self, terms: Sequence[sp.Expr]) -> Node:
        """sympy spreads a number over a sum, but (x - y) / 3 keeps digits that x/3 - y/3 loses."""
        groups = sp.sift(terms, lambda term: abs(term.as_coeff_Mul()[0]) if term.is_Mul else 1)
        terms = [term for size, group in groups.items() for term in _with_size_outside(size, group)]
        first, *rest = sorted(terms, key=_is_negated)
        subtract = tuple(map(_is_negated, rest))
        positive = (_negated(t) if minus else t for t, minus in zip(rest, subtract, strict=True))
        return self._apply(self.adder(subtract), first, *positive)

    def _product(self, factors: Sequence[sp.Expr]) -> Node:
        if factors[0] is sp.S.NegativeOne:
            return self._apply(operations.NEGATE, sp.Mul._from_args(factors[1:]))
        top, bottom = [], []
        for factor in factors:
            if factor.is_Pow and factor.exp.is_Number and factor.exp.is_negative:
                bottom.append(self.node(_raised(factor.base, -factor.exp)))
            elif factor.is_Rational and factor.q & (factor.q - 1):  # so that 6/3 can be exact
                top += [self.node(sp.Integer(factor.p))] * (factor.p != 1)
                bottom.append(self.node(sp.Integer(factor.q)))
            else:
                top.append(self.node(factor))
        product = reduce(self._times, top or [self.node(sp.S.One)])
        return Node(DIVIDE, (product, reduce(self._times, bottom))) if bottom else product

    def _times(self, a: Node, b: Node) -> Node:
        return self._nodes.setdefault((a, b), Node(MULTIPLY, (a, b)))

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Node:
        if exponent.is_Float and (2 * exponent % 1).is_zero:
            exponent = sp.Rational(exponent)
        if not (exponent.is_Rational and exponent.q <= 2 and exponent):
            return self._apply(operations.POWER, base, exponent)
        if abs(exponent) > _LARGEST_MULTIPLIED_POWER:
            return self._apply(operations.POWER, base, exponent)
        if exponent < 0:
            return self._apply(DIVIDE, sp.S.One, _raised(base, -exponent))
        if exponent == sp.S.Half:
            return self._apply(operations.SQRT, base)
        if exponent == 1:
            return self.node(base)
        part = exponent // 2 if exponent.q == 1 else sp.S.Half
        return self._times(*(self.node(_raised(base, n)) for n in (part, exponent - part)))

    def _primitive(self, expr: Primitive) -> Node:
        args, recipe = tuple(map(self.node, expr.args)), expr.recipe()
        if recipe is None:
            if (lowered := expr.lowered()) == expr:
                return Node(Function(expr.precise), args)
            special = Special(expr.precise, whole=type(expr).is_integer is True)
            return Node(special, (self.node(lowered),), args)
        given = tuple(map(sp.sympify, recipe.args))
        key = (recipe.algorithm, given)
        if key not in self._nodes:
            fixed = tuple(float(arg) if arg in (sp.oo, -sp.oo) else None for arg in given)
            inputs = (arg for arg, value in zip(given, fixed, strict=True) if value is None)
            self._nodes[key] = self._apply(Run(recipe.algorithm, fixed), *inputs)
        run = self._nodes[key]
        assert isinstance(run.operation, Run)
        return Node(Special(expr.precise, run.operation.index_of(recipe.output)), (run,), args)

    def _integration(self, total: sp.Expr, result: int) -> Node:
        key = (Integration, total)
        if key not in self._nodes:
            integration = Integration(total, compile_engine)
            self._nodes[key] = self._apply(integration, *integration.operands)
        return Node(operations.Pick(result), (self._nodes[key],))

    def _summation(self, total: sp.Sum) -> Node:
        """Sums that have one range are results of one node, unless one could need another."""
        *inner, (index, first, last) = total.limits
        term = total.func(total.function, *inner) if inner else total.function
        has_arrays, smooth = holds(term, (sp.Indexed, MatrixElement)), _is_smooth(term)
        key = (Summation, index, first, last, has_arrays, smooth and not has_arrays, *_rank(total))
        if key not in self._groups:
            scope = _Members(self, [index])
            operation = Summation(scope.body, compile_engine, smooth=smooth)
            self._groups[key] = self._apply(operation, first, last), scope
        shared, scope = self._groups[key]
        summation = shared.operation
        assert isinstance(summation, Summation)
        factors = sp.Mul.make_args(term)
        outside = [x for x in factors if not scope.owns(x) and not is_wide(x)]
        inside = [x for x in factors if x not in outside]
        result = Node(operations.Pick(summation.add(*scope.three_factors(inside))), (shared,))
        if smooth and not (has_arrays or inner) and any(map(is_wide, inside)):
            summation.in_two_parts |= two_parts(total)
        if not has_arrays:
            summation.sums.append(total.func(sp.Mul._from_args(inside), (index, first, last)))
            for symbol in sp.ordered(symbols_of(summation.sums[-1])):
                summation.symbols[symbol] = self.node(symbol)
                scope.body.imported(self.node(symbol))
        shared.inputs = (*shared.inputs[:2], *scope.body.imports)
        return self._times(self.node(sp.Mul._from_args(outside)), result) if outside else result

    def _form(self, expr: sp.Expr) -> Node:
        """Forms that have one matrix are results of one node, which gains their columns."""
        matrix, *pair = expr.args
        key = (type(expr), matrix)
        if key not in self._nodes:
            forms = linalg.Forms(matrix, isinstance(expr, InverseForm), [])
            self._nodes[key] = self._apply(forms, *matrix.flat())
        shared = self._nodes[key]
        known = self._columns.setdefault(shared, {})
        if any(column not in known and _holds_form(column) for column in pair):
            shared = self._apply(linalg.Forms(matrix, key[0] is InverseForm, []), *matrix.flat())
            known = {}  # sharing could make the node its own input
        assert isinstance(shared.operation, linalg.Forms)
        for column in pair:
            if column not in known:
                known[column] = len(known)
                shared.inputs += tuple(map(self.node, column.flat()))
        shared.operation.columns = len(known)
        shared.operation.pairs.append((known[pair[0]], known[pair[1]]))
        return Node(operations.Pick(len(shared.operation.pairs) - 1), (shared,))

    def _choice(self, expr: Any) -> Node | None:
        if expr.is_Relational:
            return self._apply(logic.Relation(_RELATIONS[expr.rel_op]), *expr.args)
        if isinstance(expr, sp.And | sp.Or):
            return self._apply(logic.Connective(isinstance(expr, sp.Or)), *map(_test, expr.args))
        if isinstance(expr, sp.Not):
            return self._apply(logic.Negation(), _test(*expr.args))
        if isinstance(expr, sp.Max | sp.Min):
            extreme = logic.Extreme(isinstance(expr, sp.Max))
            return reduce(lambda a, b: Node(extreme, (a, b)), map(self.node, expr.args))
        if not isinstance(expr, sp.Piecewise):
            return None
        result = self.node(sp.nan)
        for value, condition in reversed(expr.args):
            inputs = (self.node(_test(condition)), self.node(value), result)
            result = inputs[1] if condition is sp.true else Node(logic.Choice(), inputs)
        return result

    def _other(self, expr: sp.Basic) -> Node:
        if isinstance(expr, sp.Derivative | sp.Subs):
            function, args = _numerical_derivative(expr)
        else:
            function, args = through_sympy(expr)
        return self._apply(Function(function, smooth=False, oscillates=bool(args)), *args)


class _Scope(Lowering):
    """Compiles a `Body`. What it does not own is compiled outside, and imported."""

    def __init__(self, outer: Lowering, indices: Sequence[sp.Symbol] = ()) -> None:
        super().__init__((), outer.rule, outer.termwise)
        self.outer, self.indices, self.body = outer, indices, SummandGraph(len(indices))
        self._nodes.update(zip(indices, self.body.indices, strict=True))

    def owns(self, expr: sp.Basic) -> bool:
        raise NotImplementedError

    def _new(self, expr: sp.Basic) -> Node:
        return self._own(expr) if self.owns(expr) else self.body.imported(self.outer.node(expr))

    def _own(self, expr: sp.Basic) -> Node:
        return self._build(expr)


class _Arithmetic(_Scope):
    def owns(self, expr: sp.Basic) -> bool:
        is_constant = expr.is_Atom and expr.is_number
        return is_constant or expr.is_Add or expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer)


class _Members(_Scope):
    """What depends on the indices of a sum."""

    adder = operations.TotalOfMany

    def owns(self, expr: sp.Basic) -> bool:
        return not symbols_of(expr).isdisjoint(self.indices)

    def _counts(self, index: sp.Expr) -> bool:
        return list(self.indices) == [index.as_coeff_Add()[1]]

    def _own(self, expr: sp.Basic) -> Node:
        if isinstance(expr, sp.sin | sp.cos):
            return Node(FUNCTIONS[type(expr)], (self._phase(expr.args[0], doubled.real),))
        if isinstance(expr, sp.exp) and may_be_complex(expr):
            return Node(operations.UNARY[sp.exp], (self._phase(expr.exp, doubled.imaginary),))
        if isinstance(expr, sp.exp) and self.rule(expr) is None:
            return self._apply(operations.EXP_OF_MANY, expr.exp)
        if isinstance(expr, sp.Sum) and (terms := written_out(expr, _LONGEST_INNER)) is not None:
            return self.node(terms)
        return Lowering._new(self, expr)

    def _phase(self, angle: sp.Expr, turning: Callable[..., Any]) -> Node:
        if (angle, turning) not in self._nodes:
            whole, scope = self.node(angle), _Arithmetic(self)
            scope.body.outputs.append(scope.node(angle))
            inputs = (whole, *scope.body.imports)
            self._nodes[angle, turning] = Node(Phase(scope.body, turning), inputs, (whole,))
        return self._nodes[angle, turning]

    def _product(self, factors: Sequence[sp.Expr]) -> Node:
        """The factors that all members share are multiplied once, outside."""
        constant = [factor for factor in factors if not self.owns(factor)]
        if len(constant) < 2:
            return super()._product(factors)
        return super()._product([sp.Mul._from_args(constant), *filter(self.owns, factors)])

    def three_factors(self, factors: Sequence[sp.Expr]) -> list[Node]:
        """Their product as a weight and two halves, as the entries of a FIM are."""
        halved, weight = [], []
        for factor in factors:
            base, power = factor.as_base_exp()
            if self.owns(base) and power in (1, 2, 3, 4) and not is_wide(factor):
                halved += [base] * int(power)
            else:
                weight.append(factor)
        if len(halved) == 1 and not halved[0].is_Atom:
            halved, weight = [], list(factors)
        one, nodes = self.node(sp.S.One), list(map(self.node, halved))
        halves = (reduce(self._times, half) if half else one for half in (nodes[::2], nodes[1::2]))
        return [self.node(sp.Mul._from_args(weight)), *halves]


def _is_smooth(term: sp.Expr) -> bool:
    signs = (power.base.is_negative for power in term.atoms(sp.Pow))
    return not (holds(term, _ROUGH) or may_be_complex(term) or any(signs))


def _is_termwise(total: sp.Sum) -> bool:
    """Series go to quadrature, as do sums over a count's law, which keeps their far tails."""
    _, first, last = total.limits[-1]
    if first.is_infinite or last.is_infinite:
        return False
    term = total.function
    return holds(term, (sp.Indexed, MatrixElement)) or not (
        holds(term, _COUNTING) and _is_smooth(term)
    )


@lru_cache(maxsize=2**16)
def _rank(expr: sp.Basic) -> tuple[int, bool]:
    """How deeply shared steps nest in it, and if one is a form. Equal ranks need not each other."""
    if not holds(expr, _SHARED_STEPS):
        return 0, False
    own = len(expr.limits) if isinstance(expr, sp.Sum) else isinstance(expr, _SHARED_STEPS)
    return own + max(_rank(arg)[0] for arg in expr.args), holds(expr, _FORMS)


def _numerical_derivative(
    expr: sp.Derivative | sp.Subs,
) -> tuple[Callable[..., Any], list[sp.Expr]]:
    """As `through_sympy`, by finite differences, where sympy cannot differentiate."""
    places = dict(zip(expr.variables, expr.point, strict=True)) if isinstance(expr, sp.Subs) else {}
    inner = expr.expr if places else expr
    orders = dict(inner.variable_count) if isinstance(inner, sp.Derivative) else {}
    symbols = sorted(symbols_of(inner), key=sp.default_sort_key)
    if not all(variable.is_Symbol and order.is_Integer for variable, order in orders.items()):
        raise ModelError(
            f"a kernel cannot evaluate {expr}: differentiate in a symbol, a set number of times"
        )
    engine = compile_engine([inner.expr if orders else inner], symbols)

    def at(*point: Any) -> Any:
        return engine.precise([Ball(x) for x in point])[0].value

    def function(*point: Any) -> Any:
        counts = [int(orders.get(symbol, 0)) for symbol in symbols]
        return settled(lambda: mpmath.diff(at, point, counts))

    return function, [places.get(symbol, symbol) for symbol in symbols]


def _test(condition: sp.Basic) -> sp.Basic:
    """A symbol that stands as a condition is true unless it is 0."""
    return sp.Ne(condition, 0, evaluate=False) if condition.is_Symbol else condition


def _holds_form(column: sp.ImmutableMatrix) -> bool:
    return holds(column, _FORMS)


def _raised(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    return base if exponent == 1 else sp.Pow(base, exponent, evaluate=False)


def _with_size_outside(size: sp.Expr, terms: list[sp.Expr]) -> list[sp.Expr]:
    if len(terms) < 2 or size == 1 or not size.is_finite:
        return terms
    parts = (term.as_coeff_Mul() for term in terms)
    inside = sp.Add._from_args([-rest if number < 0 else rest for number, rest in parts])
    return [sp.Mul._from_args([size, inside])]


def _is_negated(term: sp.Expr) -> bool:
    return bool(term.is_Mul and term.args[0] is sp.S.NegativeOne)


def _negated(term: sp.Expr) -> sp.Expr:
    return sp.Mul._from_args(term.args[1:])
