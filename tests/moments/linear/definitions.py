"""The definitions, averaged over scrambled Sobol points. Nothing here comes from symcrb."""

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc


def above(design, level):
    return lambda x: np.abs(x @ design.conj()) > level


def largest(design, k, signed=False):
    def select(x):
        sizes = x @ design if signed else np.abs(x @ design.conj())
        return sizes >= np.sort(sizes, axis=1)[:, [-k]]

    return select


def least_criterion(design, supports, penalty, sigma=None):
    def select(x):
        criteria = []
        for support in supports:
            columns = design[:, support]
            rss = (np.abs(x - x @ (columns @ np.linalg.pinv(columns)).T) ** 2).sum(axis=1)
            fit = len(design) * np.log(rss) if sigma is None else rss / sigma**2
            criteria.append(fit + penalty(len(support)))
        masks = np.array([np.isin(np.arange(design.shape[1]), s) for s in supports])
        return masks[np.argmin(criteria, axis=0)]

    return select


def _scatter(probability, fim, crb, spread):
    """About the standard error of each field from one independent draw."""
    scores, least = np.sqrt(np.diag(fim)), np.sqrt(np.diag(crb).real)
    sizes = {
        "probability": probability,
        "fim": np.sqrt(2) * np.outer(scores, scores),
        "crb": np.sqrt(2) * np.outer(least, least),
        "bias": spread,
        "bias_gradient": np.sqrt(2) * spread * scores,
    }
    return {field: size / np.sqrt(probability) for field, size in sizes.items()}


class Simulation:
    """`cells` maps each support that was seen often enough to the fields of its result."""

    def __init__(self, design, theta, sigma, select, true, nuisance=False, power=17):
        rows, size = design.shape
        parts = 1 + np.iscomplexobj(design)
        unit = ndtri(qmc.Sobol(parts * rows, seed=1).random_base2(power) + 2.0**-31)
        noise = unit.view(complex) / np.sqrt(2) if parts == 2 else unit
        self.x = x = design @ theta + sigma * noise
        self.masks = masks = select(x)
        score = np.ascontiguousarray(parts * noise @ design[:, true].conj() / sigma).view(float)
        if nuisance:
            score = np.c_[score, ((unit**2).sum(axis=1) - parts * rows) / sigma]
        moves = np.kron(np.eye(size)[:, true], [1, 1j][:parts])
        moves = np.c_[moves, np.zeros((size, int(nuisance)))]
        self.cells, self.totals = {}, dict.fromkeys(["bound", "biased", "risk"], 0)
        codes = masks @ 2 ** np.arange(size)
        for code in np.flatnonzero(np.bincount(codes) > 20):
            inside = codes == code
            mask, probability = masks[inside.argmax()], inside.mean()
            error = x[inside] @ np.linalg.pinv(design * mask).T - theta * mask
            centred, bias = score[inside] - score[inside].mean(axis=0), error.mean(axis=0)
            fim, gradient = (a.T @ centred / len(centred) for a in (centred, error))
            inverse, selector, missed = np.linalg.inv(fim), moves * mask[:, None], theta * ~mask
            crb = moves[true] @ inverse @ moves[true].conj().T
            self.cells[tuple(np.flatnonzero(mask))] = {
                "probability": probability,
                "fim": fim,
                "crb": crb,
                "bias": bias[:, None],
                "bias_gradient": gradient - selector,
                "scatter": _scatter(probability, fim, crb, error.std(axis=0)[:, None]),
            }
            for name, (spread, mean) in {
                "bound": (selector @ inverse @ selector.conj().T, -missed),
                "biased": (gradient @ inverse @ gradient.conj().T, bias - missed),
                "risk": (error.T @ (error - bias).conj() / len(error), bias - missed),
            }.items():
                self.totals[name] += probability * (spread + np.outer(mean, mean.conj()))
        self.inclusion = np.abs(theta) ** 2.0
        for m in true[masks[:, true].any(axis=0)]:
            inverse = np.linalg.inv(np.atleast_2d(np.cov(score[masks[:, m]].T)))
            least, chance = (moves[m] @ inverse @ moves[m].conj()).real, masks[:, m].mean()
            self.inclusion[m] = chance * least + (1 - chance) * abs(theta[m]) ** 2
