"""Print a trace as vector instructions, and have Numba compile them. Importing this is slow.

Every value holds `LANES` points. A branch runs each side that some lane takes, and a loop runs
until its last lane stops, so these vectorise too. Arithmetic is IEEE's, with nothing fused or
reordered, and functions are NumPy's and SciPy's own inner loops. So each result has the same bits
as in NumPy.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.extending import intrinsic

from symcrb.special.trace import ELEMENTWISE, Statement, TraceBlock, Value, is_boolean

LANES = 32  # several registers, which spreads the cost of a call and overlaps a loop's slow steps
_DOUBLE, _INDEX, _POINTER = ir.DoubleType(), cgutils.intp_t, cgutils.voidptr_t
_NUMBERS, _MASK = ir.VectorType(_DOUBLE, LANES), ir.VectorType(ir.IntType(1), LANES)
_ARITHMETIC = {
    "add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv", "negative": "fneg",
    "and": "and_", "or": "or_", "not": "not_", "select": "select",
}  # fmt: skip
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}
_QUICK = (np.exp, np.expm1, np.log, np.log1p, np.arctan, np.tan, np.power)
_BUILT_IN = {"abs": "fabs", **{op: op for op in ("sqrt", "floor", "ceil", "copysign")}}


def compiled(block: TraceBlock) -> Callable[[np.ndarray, tuple[np.ndarray, ...]], bool]:
    """A function of a table and a tuple of the block's params, which are vectors of doubles.

    Those of length 1 broadcast. It fills a row of the table with each result but the last, and
    returns whether that last one holds at any point.
    """
    table = numba.float64[:, :]
    signature = numba.boolean(table, numba.types.UniTuple(numba.float64[:], len(block.params)))

    def emit(context: Any, builder: ir.IRBuilder, types: Any, args: Any) -> ir.Value:
        view = partial(context.make_helper, builder)
        columns = [view(types.args[1].dtype, x) for x in cgutils.unpack_tuple(builder, args[1])]
        return _Printer(builder).sweep(block, view(table, args[0]), columns)

    sweep = intrinsic(lambda context, table, columns: (signature, emit))
    function = numba.njit(signature, nogil=True, _nrt=False, no_cfunc_wrapper=True)
    return function(lambda table, columns: sweep(table, columns)).get_overload(signature)


@cache
def _is_quick(ufunc: Any) -> bool:
    """NumPy vectorises a few functions of doubles, and only for AVX-512."""
    return ufunc in _QUICK and binding.get_host_cpu_features().get("avx512f", False)


@cache
def _inner_loop(ufunc: Any) -> tuple[list[int], object]:
    """The addresses of its loop for doubles and of that loop's data; and what keeps them alive."""
    _, capsule = ufunc._resolve_dtypes_and_context((np.dtype(float),) * ufunc.nargs)
    ufunc._get_strided_loop(capsule, fixed_strides=(8,) * ufunc.nargs)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    contents = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    address = contents(capsule, b"numpy_1.24_ufunc_call_info")
    return list((ctypes.c_size_t * 3).from_address(address)), capsule


def _constant(number: Any) -> ir.Constant:
    if is_boolean(number):
        return ir.Constant(_MASK, [int(number)] * LANES)
    return ir.Constant(_NUMBERS, [float(number)] * LANES)


def _room(builder: ir.IRBuilder, kind: ir.Type, count: int = 1) -> ir.Value:
    """On the stack. Numba's own helper would spend time on filling it with zeros."""
    with builder.goto_entry_block():
        return builder.alloca(kind, _INDEX(count))


def _stored(builder: ir.IRBuilder, kind: ir.Type, items: Sequence[ir.Value]) -> ir.Value:
    """The address of an array on the stack."""
    array = _room(builder, kind, len(items))
    for i, item in enumerate(items):
        builder.store(item, builder.gep(array, [_INDEX(i)]))
    return array


def _lane(builder: ir.IRBuilder, vector: ir.Value, lane: ir.Value) -> ir.Value:
    return builder.gep(builder.bitcast(vector, _DOUBLE.as_pointer()), [lane])


def _spread(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
    first = builder.insert_element(_NUMBERS(ir.Undefined), number, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _bits(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return builder.bitcast(mask, ir.IntType(LANES))


def _any(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return cgutils.is_not_null(builder, _bits(builder, mask))


def _copy(builder: ir.IRBuilder, *args: ir.Value) -> None:
    """Doubles from one strided place to another, with the last of `count` repeated to `total`."""
    to, to_stride, source, stride, count, total = args
    with cgutils.for_range(builder, total) as loop:
        last = builder.sub(count, _INDEX(1))
        lane = builder.select(builder.icmp_signed("<", loop.index, last), loop.index, last)
        number = builder.load(_moved(builder, source, lane, stride, _DOUBLE), align=1)
        builder.store(number, _moved(builder, to, loop.index, to_stride, _DOUBLE))
    builder.ret_void()


def _moved(builder: ir.IRBuilder, start: Any, steps: Any, stride: Any, kind: Any) -> ir.Value:
    address = builder.gep(builder.bitcast(start, _POINTER), [builder.mul(steps, stride)])
    return builder.bitcast(address, kind.as_pointer())


def _run_loop(builder: ir.IRBuilder, ufunc: Any, args: Sequence[ir.Value], count: Any) -> ir.Value:
    """The address of the results for the first `count` lanes."""
    places = [*(_stored(builder, _NUMBERS, [x]) for x in args), _room(builder, _NUMBERS)]
    operands = _stored(builder, _POINTER, [builder.bitcast(place, _POINTER) for place in places])
    counts, strides = (_stored(builder, _INDEX, x) for x in ([count], [_INDEX(8)] * len(places)))
    loop, context, data = (builder.inttoptr(_INDEX(x), _POINTER) for x in _inner_loop(ufunc)[0])
    given = [context, operands, counts, strides, data]
    kind = ir.FunctionType(ir.IntType(32), [x.type for x in given])
    builder.call(builder.bitcast(loop, kind.as_pointer()), given)
    return places[-1]


def _built_in(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [x.type for x in args])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, args)


def _apply(ufunc: Any, builder: ir.IRBuilder, mask: ir.Value, *args: ir.Value) -> None:
    """Equal lanes are done once. Idle ones are left out, or copy a busy one if that is quicker."""
    b, zero = builder, _INDEX(0)
    first = b.zext(b.cttz(_bits(b, mask), ir.IntType(1)(0)), _INDEX)
    given, varies = [], _MASK(None)
    for arg in args:
        leader = _spread(b, b.extract_element(arg, first))
        given.append(b.select(mask, arg, leader))
        bits = (b.bitcast(x, ir.VectorType(ir.IntType(64), LANES)) for x in (given[-1], leader))
        varies = b.or_(varies, b.icmp_unsigned("!=", *bits))
    varies, count = _any(b, varies), b.zext(b.ctpop(_bits(b, mask)), _INDEX)
    if not _is_quick(ufunc):
        with b.if_then(b.and_(varies, b.icmp_signed("<", count, _INDEX(LANES)))):
            found = _run_loop(b, ufunc, [_packed(b, arg, mask) for arg in args], count)
            start = _lane(b, found, zero)
            b.ret(_built_in(b, "masked.expandload", _NUMBERS, start, mask, _constant(1)))
    found = _run_loop(b, ufunc, given, b.select(varies, _INDEX(LANES), _INDEX(1)))
    b.ret(b.select(varies, b.load(found), _spread(b, b.load(_lane(b, found, zero)))))


def _packed(builder: ir.IRBuilder, vector: ir.Value, mask: ir.Value) -> ir.Value:
    """With the mask's lanes first."""
    place = _room(builder, _NUMBERS)
    start = _lane(builder, place, _INDEX(0))
    _built_in(builder, "masked.compressstore", ir.VoidType(), vector, start, mask)
    return builder.load(place)


class _Printer:
    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder, self.known = builder, dict[Value, ir.Value]()

    def _call(self, name: str, result: ir.Type, body: Callable[..., None], *args: Any) -> ir.Value:
        """Of a function that is defined at its first use."""
        module = self.builder.module
        if name not in module.globals:
            function = ir.Function(module, ir.FunctionType(result, [x.type for x in args]), name)
            function.linkage = "internal"
            function.attributes.add("noinline")
            body(ir.IRBuilder(function.append_basic_block()), *function.args)
        return self.builder.call(module.globals[name], args)

    def sweep(self, block: TraceBlock, table: Any, columns: Sequence[Any]) -> ir.Value:
        """Points that do not lie side by side, or do not fill the lanes, pass through a buffer."""
        b, (eight, lanes) = self.builder, map(_INDEX, (8, LANES))
        copy = partial(self._call, "copy_lanes", ir.VoidType(), _copy)
        size, (row_stride, stride) = (
            b.extract_value(table.shape, 1),
            cgutils.unpack_tuple(b, table.strides),
        )
        buffer = cgutils.alloca_once(b, _NUMBERS)
        flagged = cgutils.alloca_once_value(b, _MASK(None))
        with cgutils.for_range_slice(b, _INDEX(0), size, lanes) as (start, _):
            is_full = b.icmp_signed(">=", left := b.sub(size, start), lanes)
            count, given = b.select(is_full, lanes, left), []
            for column in columns:
                is_single = b.icmp_signed("==", column.nitems, _INDEX(1))
                step = b.select(is_single, _INDEX(0), b.extract_value(column.strides, 0))
                place = _moved(b, column.data, start, step, _NUMBERS)
                in_place = b.and_(is_full, b.icmp_signed("==", step, eight))
                with b.if_then(b.not_(b.or_(in_place, is_single)), likely=False):
                    copy(buffer, eight, place, step, count, lanes)
                shared = _spread(b, b.load(_lane(b, place, _INDEX(0)), align=1))
                own = b.load(b.select(in_place, place, buffer), align=1)
                given.append(b.select(is_single, shared, own))
            *results, flag = self.block(block, given, _constant(True))
            b.store(b.or_(b.load(flagged), flag), flagged)
            in_place = b.and_(is_full, b.icmp_signed("==", stride, eight))
            for i, result in enumerate(results):
                row = _moved(b, table.data, _INDEX(i), row_stride, _DOUBLE)
                place = _moved(b, row, start, stride, _NUMBERS)
                b.store(result, b.select(in_place, place, buffer), align=1)
                with b.if_then(b.not_(in_place)):
                    copy(place, stride, buffer, eight, count, count)
        return _any(b, b.load(flagged))

    def block(self, block: TraceBlock, given: Sequence[ir.Value], mask: ir.Value) -> list[ir.Value]:
        """`mask` holds the lanes that matter, of which there is at least one."""
        self.known.update(zip(block.params, given, strict=True))
        for statement in block.statements:
            args = self._operands(statement.args)
            if statement.blocks:
                found = getattr(self, statement.op)(statement, args, mask)
            else:
                found = [self._elementwise(statement, args, mask)]
            self.known.update(zip(statement.results, found, strict=True))
        return self._operands(block.results)

    def _operands(self, items: Sequence[Any]) -> list[ir.Value]:
        return [self.known[x] if isinstance(x, Value) else _constant(x) for x in items]

    def _elementwise(self, statement: Statement, args: list[ir.Value], mask: ir.Value) -> ir.Value:
        b, op = self.builder, statement.op
        if op in _ARITHMETIC:
            return getattr(b, _ARITHMETIC[op])(*args)
        if op in _COMPARISONS:
            return b.fcmp_ordered(_COMPARISONS[op], *args)
        if op in _BUILT_IN:
            return _built_in(b, _BUILT_IN[op], _NUMBERS, *args)
        if op in ("minimum", "maximum"):  # these pass a NaN on
            wins = b.fcmp_ordered("<" if op == "minimum" else ">", *args)
            return b.select(b.or_(wins, b.fcmp_unordered("!=", args[0], args[0])), *args)
        if op == "polynomial":
            total, *rest = map(_constant, statement.data)
            for coefficient in rest:
                total = b.fadd(b.fmul(total, args[0]), coefficient)
            return total
        if op == "exp":  # NumPy's is slow to find that it underflows
            vanishes, zero = b.fcmp_ordered("<", args[0], _constant(-746)), _constant(0)
            found = self._function(np.exp, [b.select(vanishes, zero, args[0])], mask)
            return b.select(vanishes, zero, found)
        return self._function(statement.data or ELEMENTWISE[op], args, mask)

    def _function(self, ufunc: Any, args: list[ir.Value], mask: ir.Value) -> ir.Value:
        if _is_quick(ufunc) and isinstance(mask, ir.Constant):
            return self.builder.load(_run_loop(self.builder, ufunc, args, _INDEX(LANES)))
        return self._call(f"apply_{ufunc.__name__}", _NUMBERS, partial(_apply, ufunc), mask, *args)

    def call(self, statement: Statement, args: list[ir.Value], mask: ir.Value) -> list[ir.Value]:
        return self.block(statement.blocks[0], args, mask)

    def branch(self, statement: Statement, args: list[ir.Value], mask: ir.Value) -> list[ir.Value]:
        b, sides = self.builder, []
        for block, taken in zip(statement.blocks, (args[0], b.not_(args[0])), strict=True):
            if not block.statements:
                sides.append(self._operands(block.results))
                continue
            before, lanes = b.block, b.and_(mask, taken)
            with b.if_then(_any(b, lanes)):
                found, after = self.block(block, [], lanes), b.block
            sides.append(self._joined([x.type(ir.Undefined) for x in found], before))
            for joined, value in zip(sides[-1], found, strict=True):
                joined.add_incoming(value, after)
        return [b.select(args[0], *pair) for pair in zip(*sides, strict=True)]

    def _joined(self, values: Sequence[ir.Value], source: ir.Block) -> list[ir.PhiInstr]:
        joined = [self.builder.phi(value.type) for value in values]
        for phi, value in zip(joined, values, strict=True):
            phi.add_incoming(value, source)
        return joined

    def _repeat(self, start: Sequence[ir.Value], limit: int, step: Callable[..., Any]) -> list[Any]:
        """`step(turn, *state)` gives the next state, and the lanes that go on."""
        b = self.builder
        before, body, after = b.block, b.append_basic_block(), b.append_basic_block()
        b.branch(body)
        b.position_at_end(body)
        joined = self._joined([_INDEX(0), *start], before)
        (state, going), turns = step(*joined), b.add(joined[0], _INDEX(1))
        for phi, value in zip(joined, [turns, *state], strict=True):
            phi.add_incoming(value, b.block)
        b.cbranch(b.and_(_any(b, going), b.icmp_signed("<", turns, _INDEX(limit))), body, after)
        b.position_at_end(after)
        return state

    def loop(self, statement: Statement, args: list[ir.Value], mask: ir.Value) -> list[ir.Value]:
        b = self.builder

        def step(turn: ir.Value, going: ir.Value, *old: ir.Value) -> Any:
            *new, go_on = self.block(statement.blocks[0], old, going)
            state = [b.select(going, *pair) for pair in zip(new, old, strict=True)]
            return [going := b.and_(going, go_on), *state], going

        unfinished, *state = self._repeat([mask, *args], statement.data, step)
        return [b.select(unfinished, _constant(np.nan), value) for value in state]

    def fold(self, statement: Statement, args: list[ir.Value], mask: ir.Value) -> list[ir.Value]:
        b, rows = self.builder, statement.data
        kind = ir.ArrayType(ir.ArrayType(_DOUBLE, len(rows[0])), len(rows))
        name = b.module.get_unique_name("table")
        table = cgutils.global_constant(b, name, kind([kind.element(list(row)) for row in rows]))

        def step(turn: ir.Value, *state: ir.Value) -> Any:
            places = (b.gep(table, [_INDEX(0), turn, _INDEX(j)]) for j in range(len(rows[0])))
            row = [_spread(b, b.load(place)) for place in places]
            return self.block(statement.blocks[0], [*state, *row], mask), mask

        return self._repeat(args, len(rows), step)
