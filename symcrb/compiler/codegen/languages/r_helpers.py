"""Source text for generated R. A value has one entry for each point, or one for them all."""

SUPPORT = {
    "surely": """
# A comparison with NaN is false, where R's own is NA.
surely <- function(test) if (anyNA(test)) test & !is.na(test) else test
""",
    "either_of": """
# As ifelse, but a single test may choose between whole vectors.
either_of <- function(test, a, b) {
    if (all(test)) return(a)
    if (!any(test)) return(b)
    y <- rep_len(b, length(test))
    y[test] <- if (length(a) == 1) a else a[test]
    y
}
""",
    "with_sign": """
with_sign <- function(a, b) abs(a) * (1 - 2 * surely(b < 0 | 1 / b < 0))
""",
    "by_horner": """
# A polynomial, with the highest power first.
by_horner <- function(x, coefficients) {
    total <- coefficients[1]
    for (coefficient in coefficients[-1]) total <- total * x + coefficient
    total
}
""",
    "at_points": """
# The values at some of the points.
at_points <- function(values, index) {
    lapply(values, function(value) if (length(value) == 1) value else value[index])
}
""",
    "in_branches": """
# Run `first` on the points where the test holds, and `second` elsewhere.
in_branches <- function(test, first, first_reads, second, second_reads) {
    if (all(test)) return(do.call(first, first_reads))
    if (!any(test)) return(do.call(second, second_reads))
    yes <- which(test)
    no <- which(!test)
    results <- do.call(first, at_points(first_reads, yes))
    others <- do.call(second, at_points(second_reads, no))
    for (k in seq_along(results)) {
        merged <- vector(typeof(results[[k]]), length(test))
        merged[yes] <- results[[k]]
        merged[no] <- others[[k]]
        results[[k]] <- merged
    }
    results
}
""",
    "until_done": """
# Repeat `step` until each point stops. One that reaches the limit is NaN.
until_done <- function(state, step, reads, limit) {
    index <- seq_len(max(lengths(c(state, reads))))
    results <- rep(list(rep(NaN, length(index))), length(state))
    for (turn in seq_len(limit)) {
        state <- do.call(step, c(state, reads))
        going <- state[[length(state)]]
        state <- state[-length(state)]
        if (all(going)) next
        last <- at_points(state, !going)
        for (k in seq_along(last)) results[[k]][index[!going]] <- last[[k]]
        if (!any(going)) break
        state <- at_points(state, going)
        reads <- at_points(reads, going)
        index <- index[going]
    }
    results
}
""",
    "for_each_row": """
# Apply `step` once for each row of a table.
for_each_row <- function(state, step, reads, rows) {
    for (row in rows) state <- do.call(step, c(state, row, reads))
    state
}
""",
    "sum_of_terms": """
# Add the terms from first to last, many at a time, with compensation.
sum_of_terms <- function(first, last, terms, reads) {
    count <- max(lengths(c(list(first, last), reads)))
    longest <- max(last - first + 1, 1)
    step <- max(20000 %/% count, 1)
    total <- rest <- 0
    for (start in seq(0, longest - 1, by = step)) {
        index <- outer(rep_len(first, count), start:(min(start + step, longest) - 1), "+")
        inside <- index <= last
        found <- do.call(terms, c(list(index[inside]), at_points(reads, row(index)[inside])))
        values <- do.call(rbind, lapply(found, function(term) replace(0 * index, inside, term)))
        shift <- 4 * rowSums(abs(values))
        high <- (values + shift) - shift  # these add without rounding
        before <- total
        added <- rowSums(high)
        total <- before + added
        taken <- total - before
        rest <- rest + ((before - (total - taken)) + (added - taken)) + rowSums(values - high)
    }
    unname(split(total + rest, rep(seq_along(found), each = count)))
}
""",
    "as_numbers": """
as_numbers <- function(x, is_complex, name) {
    if (!(is.numeric(x) || is.logical(x) || (is_complex && is.complex(x)))) {
        stop(name, " must be ", if (is_complex) "numeric or complex" else "real", call. = FALSE)
    }
    storage.mode(x) <- if (is_complex) "complex" else "double"
    x
}
""",
    "flat_by_rows": """
# An array's doubles, row by row, with each imaginary part after its real part; and its lengths.
# The doubles are in a list of their own, so that every point shares them.
flat_by_rows <- function(x, count, is_complex, name) {
    x <- as_numbers(if (is.data.frame(x)) as.matrix(x) else x, is_complex, name)
    sizes <- if (is.null(dim(x))) length(x) else dim(x)
    if (count == 1 && sum(sizes != 1) <= 1) sizes <- length(x)
    if (count == 2 && length(sizes) == 1) sizes <- c(sizes, 1)
    if (length(sizes) != count) stop(name, " must have ", count, " axes", call. = FALSE)
    flat <- as.vector(aperm(array(x, sizes)))
    if (is_complex) flat <- as.vector(rbind(Re(flat), Im(flat)))
    c(list(list(flat)), as.double(sizes))
}
""",
    "in_blocks": """
# The outputs, found for so many points at a time. Each shape is a matrix's, or 1.
in_blocks <- function(formula, args, shapes, points) {
    varying <- args[lengths(args) != 1]
    count <- if (length(varying)) unique(lengths(varying)) else 1
    grid <- unique(Filter(length, lapply(varying, dim)))
    if (length(count) > 1 || length(grid) > 1) {
        stop("the arguments must be single numbers, or have one length and shape", call. = FALSE)
    }
    args <- lapply(args, function(arg) if (is.list(arg)) arg else as.vector(arg))
    sizes <- vapply(shapes, prod, 0)
    table <- matrix(NaN, count, sum(sizes))
    for (start in seq(1, by = points, length.out = ceiling(count / points))) {
        block <- start:min(start + points - 1, count)
        entries <- suppressWarnings(do.call(formula, at_points(args, block)))
        for (k in seq_along(entries)) table[block, k] <- entries[[k]]
    }
    Map(function(shape, size, end) {
        if (size == 1) return(structure(table[, end], dim = unlist(grid)))
        pages <- aperm(array(table[, end - size + seq_len(size)], c(count, rev(shape))))
        if (count == 1) array(pages, shape) else pages
    }, shapes, sizes, cumsum(sizes))
}
""",
}
