"""Vectors of floats for kernels: a few of the CPU's registers, held as one value.

numba's own loops keep no sums in registers across an outer loop, and call libm for each ``exp``.
Here ``+ - * /`` take a vector and a vector or a number. Arrays must be contiguous, and are indexed
as if flat, with no check of bounds.
"""

import math
import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from deepmix._kernels.compile import kernel

# Six vectors of sums and one more must fit in the registers. Either width runs on any processor,
# so the tests set the one that their machine lacks.
_NATIVE_BYTES = 256 if "+avx512f" in binding.get_host_cpu_features().flatten() else 64
BYTES = int(os.environ.get("_DEEPMIX_VECTOR_BYTES", _NATIVE_BYTES))
_FUSE = ("contract",)
intrinsic: Any = extending.intrinsic  # Its hints keep the first argument, which callers leave out.


def padded(count: int, dtype: Any) -> int:
    """``count`` rounded up to whole vectors."""
    step = BYTES // np.dtype(dtype).itemsize
    return -(-count // step) * step


class _Vector(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype, self.lanes = dtype, 8 * BYTES // dtype.bitwidth
        self.floats = ir.VectorType(_element(dtype), self.lanes)
        self.integers = ir.VectorType(ir.IntType(dtype.bitwidth), self.lanes)
        super().__init__(f"Vector({dtype} x {self.lanes})")

    def __reduce__(self) -> tuple[type, tuple[types.Float]]:
        return _Vector, (self.dtype,)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.floats)


def _element(dtype: types.Float) -> ir.Type:
    return ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()


def _same(kind: ir.VectorType, value: float) -> ir.Constant:
    return ir.Constant(kind, [value] * kind.count)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: _Vector) -> Any:
    if isinstance(given, _Vector):
        return value
    first, index = context.cast(builder, value, given, vector.dtype), ir.IntType(32)
    one = builder.insert_element(ir.Constant(vector.floats, ir.Undefined), first, index(0))
    return builder.shuffle_vector(one, one, _same(ir.VectorType(index, vector.lanes), 0))


def _converted(builder: Any, value: Any, kind: ir.VectorType) -> Any:
    if value.type == kind:
        return value
    return (builder.fptrunc if kind.element == ir.FloatType() else builder.fpext)(value, kind)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """That of ``args[0].flat[args[1]]``."""
    assert signature.args[0].layout == "C"
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(array.data, [context.cast(builder, args[1], signature.args[1], types.intp)])


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _define(function: Callable[..., Any], build: Callable[[Any, Any, Any], Any]) -> None:
    """Let ``function`` take two vectors, or a vector and a number."""

    @type_callable(function)
    def typing(context: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            return a if isinstance(a, _Vector) else b if isinstance(b, _Vector) else None

        return typer

    @lower_builtin(function, _Vector, _Vector)
    @lower_builtin(function, _Vector, types.Number)
    @lower_builtin(function, types.Number, _Vector)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return build(
            builder, *(_as_vector(context, builder, *p, signature.return_type) for p in pairs)
        )


def maximum(a: Any, b: Any) -> Any:
    """The larger of each pair, and ``b`` where either is NaN."""
    return np.where(a > b, a, b)


_define(maximum, _larger)
_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))


@intrinsic
def lanes(typing: Any, like: Any) -> Any:
    """How many values a vector of this array's type holds."""
    count = _Vector(like.dtype).lanes
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def filled(typing: Any, like: Any, value: Any) -> Any:
    """One number in every lane, of the type of ``like``."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[1], value, signature.return_type)

    return _Vector(like.dtype)(like, value), build


@intrinsic
def item(typing: Any, array: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args))

    return array.dtype(array, at), build


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    vector = _Vector(array.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return builder.load(builder.bitcast(address, vector.floats.as_pointer()), align=4)

    return vector(array, at), build


@intrinsic
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write the vector, converted to the array's type."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.VectorType(_element(array.dtype), vector.lanes)
        address = builder.bitcast(_address(context, builder, signature, args), kind.as_pointer())
        builder.store(_converted(builder, args[2], kind), address, align=4)

    return types.void(array, at, vector), build


@intrinsic
def load_part(typing: Any, array: Any, at: Any, count: Any) -> Any:
    """As `load`, but it reads at most ``count`` values, and the other lanes are 0."""
    vector = _Vector(array.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, spare = _address(context, builder, signature, args), _spare(builder, vector)
        short = builder.icmp_signed("<", args[2], args[2].type(vector.lanes))
        with builder.if_then(short, likely=False):
            builder.store(_same(vector.floats, 0.0), spare)
            cgutils.raw_memcpy(builder, spare, address, args[2], BYTES // vector.lanes)
        return builder.load(
            builder.select(short, spare, builder.bitcast(address, spare.type)), align=4
        )

    return vector(array, at, types.intp), build


@intrinsic
def store_part(typing: Any, array: Any, at: Any, vector: Any, count: Any) -> Any:
    """Write at most ``count`` lanes, to an array of the vector's type."""
    assert array.dtype == vector.dtype

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, spare = _address(context, builder, signature, args), _spare(builder, vector)
        short = builder.icmp_signed("<", args[3], args[3].type(vector.lanes))
        target = builder.select(short, spare, builder.bitcast(address, spare.type))
        builder.store(args[2], target, align=4)
        with builder.if_then(short, likely=False):
            cgutils.raw_memcpy(builder, address, spare, args[3], BYTES // vector.lanes)

    return types.void(array, at, vector, types.intp), build


@intrinsic
def transpose(typing: Any, X: Any, rows: Any, column: Any, frame: Any, out: Any, place: Any) -> Any:
    """``out[at + i * pitch + j] = ((X[rows[j]] - frame[0]) * frame[1])[column + i]``, for ``i``
    and ``j`` below 8. ``place`` is ``(at, pitch)``."""
    read, written = (ir.VectorType(_element(array.dtype), 8) for array in (X, out))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, listed, origin, target = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 1, 3, 4)
        )
        (at, pitch), integer = cgutils.unpack_tuple(builder, args[5]), args[2].type

        def address(array: Any, start: Any, step: Any, count: Any, kind: Any) -> Any:
            offset = builder.add(start, builder.mul(step, count))
            return builder.bitcast(builder.gep(array.data, [offset]), kind.as_pointer())

        d, vectors = cgutils.unpack_tuple(builder, source.shape)[1], []
        less, times = (
            builder.load(address(origin, args[2], d, integer(i), read), align=4) for i in (0, 1)
        )
        for j in range(8):
            row = builder.load(builder.gep(listed.data, [integer(j)]))
            values = builder.load(address(source, args[2], d, row, read), align=4)
            values = builder.fmul(builder.fsub(values, less), times)
            vectors.append(_converted(builder, values, written))
        halves = [[0, 8, 1, 9, 2, 10, 3, 11], [4, 12, 5, 13, 6, 14, 7, 15]]
        picks = [ir.VectorType(ir.IntType(32), 8)(half) for half in halves]
        for _ in range(3):  # Three perfect shuffles exchange the bits of a row and of a column.
            pairs = zip(vectors[:4], vectors[4:], strict=True)
            vectors = [builder.shuffle_vector(a, b, pick) for a, b in pairs for pick in picks]
        for i, vector in enumerate(vectors):
            builder.store(vector, address(target, at, pitch, integer(i), written), align=4)

    return types.void(X, rows, types.intp, frame, out, types.UniTuple(types.intp, 2)), build


def _spare(builder: Any, vector: _Vector) -> Any:
    return cgutils.alloca_once(builder, vector.floats)


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, index = args[0], ir.IntType(32)
        while (half := value.type.count // 2) >= 1:
            picks = (list(range(start, start + half)) for start in (0, half))
            kind = ir.VectorType(index, half)
            value = builder.fadd(*(builder.shuffle_vector(value, value, kind(p)) for p in picks))
        return builder.extract_element(value, index(0))

    return vector.dtype(vector), build


@intrinsic
def above(typing: Any, a: Any, b: Any) -> Any:
    """An integer whose bit ``j`` says whether lane ``j`` of ``a`` exceeds that of ``b``."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_ordered(">", args[0], _as_vector(context, builder, args[1], b, a))
        return builder.zext(builder.bitcast(flags, ir.IntType(a.lanes)), ir.IntType(64))

    return types.int64(a, b), build


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """Its place. ``bits &= bits - 1`` then clears it."""
    return types.int64(types.int64), lambda _, builder, __, a: builder.cttz(a[0], cgutils.true_bit)


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    value = _same(x.type, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = _fused(builder, value, x, _same(x.type, coefficient))
    return value


def _fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=_FUSE), c, flags=_FUSE)


_LN2_HIGH = 0.693145751953125  # log 2 in two parts, the first with few bits
_LN2_LOW = 1.4286068203094173e-06


@intrinsic
def exp(typing: Any, vector: Any, floor: Any) -> Any:
    """``exp`` of values up to 0, to rounding. It is 0 from ``floor`` down, never subnormal."""
    floats, integers = vector.floats, vector.integers
    digits, bias, terms, least = (
        (23, 127, 8, -80.0) if vector.dtype.bitwidth == 32 else (52, 1023, 13, -700.0)
    )

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bound = _as_vector(context, builder, args[1], floor, vector)
        bound = _larger(builder, bound, _same(floats, least))
        x = _larger(builder, args[0], bound)
        # Adding this leaves the exponent of 2^k in the low bits.
        rounding = _same(floats, 1.5 * 2.0**digits + bias)
        shifted = _fused(builder, x, _same(floats, 1 / math.log(2)), rounding)
        k = builder.fsub(shifted, rounding)
        for part in (_LN2_HIGH, _LN2_LOW):
            x = _fused(builder, k, _same(floats, -part), x)
        series = _polynomial(builder, x, [1 / math.factorial(n) for n in range(terms)])
        power = builder.shl(builder.bitcast(shifted, integers), _same(integers, digits))
        value = builder.fmul(series, builder.bitcast(power, floats))
        return builder.select(builder.fcmp_ordered(">", args[0], bound), value, _same(floats, 0.0))

    return vector(vector, floor), build


@intrinsic
def log(typing: Any, vector: Any) -> Any:
    """``log`` of finite values that are 0 or not subnormal, to rounding."""
    floats, integers = vector.floats, vector.integers
    digits, terms, code = (23, 5, "4") if vector.dtype.bitwidth == 32 else (52, 11, "8")
    root = int(np.array(math.sqrt(0.5), "f" + code).view("i" + code))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # x = m 2^k with m within a factor sqrt(2) of 1, and log m = 2 artanh((m - 1) / (m + 1)).
        bits, shift, one = (
            builder.bitcast(args[0], integers),
            _same(integers, digits),
            _same(floats, 1.0),
        )
        k = builder.ashr(builder.sub(bits, _same(integers, root)), shift)
        m = builder.bitcast(builder.sub(bits, builder.shl(k, shift)), floats)
        s = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
        series = _polynomial(builder, builder.fmul(s, s), [2 / (2 * n + 1) for n in range(terms)])
        k = builder.sitofp(builder.trunc(k, ir.VectorType(ir.IntType(32), vector.lanes)), floats)
        value = _fused(builder, k, _same(floats, math.log(2)), builder.fmul(s, series))
        positive = builder.fcmp_ordered(">", args[0], _same(floats, 0.0))
        return builder.select(positive, value, _same(floats, -math.inf))

    return vector(vector), build


@kernel
def scratch(size: int, like: np.ndarray) -> np.ndarray:
    """Zeros that start on a cache line, so that no load straddles two."""
    room = np.zeros(size + 16, like.dtype)
    skip = -np.intp(room.ctypes.data) % 64 // room.itemsize
    return room[skip : skip + size]


@kernel
def multiply(
    A: np.ndarray,
    a: tuple[int, int, int],
    B: np.ndarray,
    b: tuple[int, int],
    out: np.ndarray,
    place: tuple[int, int],
    n_rows: int,
    n_terms: int,
    add: bool,
) -> None:
    """A matrix product, one vector wide: ``out[i] = sum_f A[i, f] * B[f]``, or ``+=`` if ``add``.

    ``a``, ``b`` and ``place`` each hold a start, and then a step for each index.
    """
    last, (start, pitch), (_, across, along) = n_rows - 1, place, a
    for i0 in range(0, n_rows, 6):  # A short last group repeats its last row.
        i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
        i4, i5 = min(i0 + 4, last), min(i0 + 5, last)
        s0 = s1 = s2 = s3 = s4 = s5 = filled(B, 0.0)
        if add:
            s0, s1 = load(out, start + i0 * pitch), load(out, start + i1 * pitch)
            s2, s3 = load(out, start + i2 * pitch), load(out, start + i3 * pitch)
            s4, s5 = load(out, start + i4 * pitch), load(out, start + i5 * pitch)
        for f in range(n_terms):
            vector, at = load(B, b[0] + f * b[1]), a[0] + f * along
            s0 = s0 + item(A, at + i0 * across) * vector
            s1 = s1 + item(A, at + i1 * across) * vector
            s2 = s2 + item(A, at + i2 * across) * vector
            s3 = s3 + item(A, at + i3 * across) * vector
            s4 = s4 + item(A, at + i4 * across) * vector
            s5 = s5 + item(A, at + i5 * across) * vector
        store(out, start + i0 * pitch, s0)
        store(out, start + i1 * pitch, s1)
        store(out, start + i2 * pitch, s2)
        store(out, start + i3 * pitch, s3)
        store(out, start + i4 * pitch, s4)
        store(out, start + i5 * pitch, s5)
