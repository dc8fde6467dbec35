"""Source text for generated Python that takes arrays, or sums over members."""

SUM = '''
def _sum(first, last, terms, reads):
    """Add the terms from first to last, many at a time, with compensation."""
    size = max((value.size for value in (first, last, *reads) if value.ndim), default=None)
    count, longest = size or 1, max(int(np.max(last - first)) + 1, 1)
    first, last = (np.broadcast_to(end, count)[:, None] for end in (first, last))
    total, rest, step = 0.0, 0.0, max(20_000 // count, 1)
    for start in range(0, longest, step):
        index = first + np.arange(start, min(start + step, longest))
        inside = index <= last
        found = terms(index[inside], *_gather(reads, inside.nonzero()[0]))
        values = np.zeros((len(found), *index.shape))
        for row, value in zip(values, found):
            row[inside] = value
        shift = 4 * np.abs(values).sum(axis=-1, keepdims=True)
        high = (values + shift) - shift  # these add without rounding
        before, added = total, high.sum(axis=-1)
        total = before + added
        taken = total - before
        rest = rest + ((before - (total - taken)) + (added - taken)) + (values - high).sum(axis=-1)
    return list((total + rest)[:, 0] if size is None else total + rest)
'''
WITH_ARRAYS = '''
class _Rows:
    """Flat arrays, and which of them each point takes. It is routed as a number is."""

    def __init__(self, data, rows):
        self.data, self.rows, self.ndim, self.size = data, rows, rows.ndim, rows.size

    def take(self, index):
        return _Rows(self.data, self.rows.take(index))


def _element(array, place):
    return array.data[array.rows, np.intp(place)]


def _with_arrays(formula, args, kinds, shapes, points):
    """Each kind gives an argument's name, its number of own axes, and its type."""
    flats, lengths, numbered = [], [], []
    for arg, (name, axes, kind) in zip(args, kinds):
        arg = np.asarray(arg)
        if arg.ndim < axes:
            raise ValueError(f"{name} needs {axes} axes of its own, but has shape {arg.shape}")
        if arg.dtype.kind == "c" and kind == "f8":
            raise TypeError(f"{name} must be real")
        batch, own = arg.shape[: arg.ndim - axes], arg.shape[arg.ndim - axes :]
        flat = np.ascontiguousarray(arg, kind).reshape(int(np.prod(batch)), int(np.prod(own)))
        flats.append(flat.view(float))
        lengths.append(np.array(own, float))
        numbered.append(np.arange(len(flat)).reshape(batch))

    def on_rows(*chosen):
        given = []
        for flat, own, rows in zip(flats, lengths, chosen):
            rows = np.intp(rows)
            given += [_Rows(flat, rows), *own] if own.size else list(flat[rows].T)
        return formula(*given)

    return _in_blocks(on_rows, numbered, shapes, points)
'''
