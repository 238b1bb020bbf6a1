"""Fitting a formula given as text, and measuring a fit independently of the fitter."""

import math

import numpy as np

from reluc_core.domain import Domain
from reluc_core.fit.optimal import fit_target
from reluc_core.fit.result import Constraints
from reluc_core.targets.formula import Formula
from reluc_core.targets.sampled import Sampled
from reluc_core.targets.syntax import parse_formula
from reluc_core.targets.table import table_through

LINE = (-math.inf, math.inf)


def fit_of(target, domain=None, *, pieces=None, tol=None, method="auto", **constraints):
    """The target is a formula, a callable, a pair of arrays or a `Target`."""
    if isinstance(target, str):
        target = Formula(parse_formula(target))
    elif isinstance(target, tuple):
        target = table_through(*target, "table")
    elif not hasattr(target, "kind"):
        target = Sampled(target)
    domain = Domain(*map(float, domain)) if domain else target.own_domain
    rules = Constraints(**constraints)
    return fit_target(target, domain, pieces=pieces, tol=tol, constraints=rules, method=method)


def dense(fit, each=200):
    """Points all over each piece, and far along the tails."""
    knots = fit.knots
    inner = knots[:-1] + np.linspace(0, 1, each)[:, None] * np.diff(knots)
    far = np.geomspace(1e-3, 1e4, 4000)
    x = np.concatenate([inner.ravel(), knots[0] - far, knots[-1] + far])
    return np.unique(np.clip(x, *fit.domain))


def seen_error(fit, f=None, each=200):
    x = dense(fit, each)
    y = (f or fit.target)(x)
    return np.max(np.abs(fit(x) - y) / (np.abs(y) if fit.constraints.relative else 1))
