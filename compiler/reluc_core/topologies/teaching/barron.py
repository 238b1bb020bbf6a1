"""One hidden layer sampled from the Fourier representation (Barron 1993).

f is a mixture of waves a·cos(z + φ) with z = w·(x - centre), and a wave is a mixture of ramps in
z. With |w| the largest |z| on the box and C = (Σ|a|·|w|)², drawing waves in proportion to |a|·|w|
and then a ramp of each gives k ReLUs an expected mean-square error below 0.6·4C/k.
"""

import math
from dataclasses import dataclass

import numpy as np

from reluc_core.arrays import Floats, largest
from reluc_core.compiled import Compiled
from reluc_core.compose.split import Splitter
from reluc_core.compose.terms import Sum
from reluc_core.errors import RelucError
from reluc_core.ir.build import Builder, stack
from reluc_core.ir.evaluate import evaluate
from reluc_core.ir.graph import Graph
from reluc_core.limits import MAX_BARRON_UNITS
from reluc_core.proof.rounding import measure_rounding
from reluc_core.targets.expr import Expr
from reluc_core.topologies.teaching.lesson import Lesson

# A draw is kept if its measured error is this far inside the bound, which covers the noise of
# measuring. By Markov's inequality at least one draw in five is, and in practice nearly all are.
_ACCEPTED_SHARE = 0.75
_MOST_DRAWS = 64
_PROBES = 2048


@dataclass(frozen=True)
class _Spectrum:
    """amplitude·cos(form) for a wave; amplitude·exp(-Σ form²/2) for a Gaussian.

    Forms are affine in the box scaled to [-1, 1]: a row of slopes, then the value at the centre.
    """

    amplitude: float
    forms: Floats
    gaussian: bool

    @property
    def axes(self) -> Floats:
        """The mean of |w| along each axis."""
        sizes: Floats = np.linalg.norm(self.forms[:, :-1], axis=0)
        return sizes * (math.sqrt(2 / math.pi) if self.gaussian else 1)

    def draw(self, count: int, random: np.random.Generator) -> Floats:
        """The forms of `count` waves, each as likely as its amplitude times its |w|."""
        if not self.gaussian:
            return np.repeat(self.forms, count, axis=0)
        # Weighting a normal vector by its size along an axis makes that component Rayleigh.
        along = self.forms.T[random.choice(len(self.axes), count, p=self.axes / self.axes.sum())]
        along /= np.linalg.norm(along, axis=1, keepdims=True)
        normal = random.standard_normal(along.shape)
        normal += (random.rayleigh(size=count) - np.sum(normal * along, axis=1))[:, None] * along
        return normal @ self.forms


def barron(lesson: Lesson, seed: int) -> Compiled:
    """The bound 4C/k is checked on samples for the draw that is returned, so it is not proved."""
    low, high = lesson.ends
    spectra, slopes = _read_spectra(lesson)
    masses = np.array([abs(spectrum.amplitude) * spectrum.axes.sum() for spectrum in spectra])
    with np.errstate(over="ignore"):
        constant = float(4 * masses.sum() ** 2)
    ramps = _ramp_count(lesson, constant, spare=int(slopes.any()))
    bound = constant / (2 * ramps)
    random = np.random.default_rng(seed)
    points = low + (high - low) * random.random((_PROBES, len(low)))
    values = lesson.values(points)
    for _ in range(_MOST_DRAWS):
        counts = random.multinomial(ramps, masses / masses.sum())
        forms = np.concatenate([s.draw(n, random) for s, n in zip(spectra, counts, strict=True)])
        sizes = np.repeat([np.sign(s.amplitude) for s in spectra], counts) * masses.sum() / ramps
        graph = _network(lesson, forms, sizes, slopes, random).stored_as(lesson.dtype)
        rounding = float(np.mean(measure_rounding(graph, points[:256], lesson.dtype) ** 2))
        if not rounding < bound / 4:
            break
        error = math.sqrt(np.mean((evaluate(graph, points)[:, 0] - values) ** 2))
        if (error + math.sqrt(rounding)) ** 2 <= _ACCEPTED_SHARE * bound:
            return lesson.compiled(graph, "mean-square", bound, rounding, proved=False)
    raise lesson.too_coarse()


def _ramp_count(lesson: Lesson, constant: float, spare: int) -> int:
    """A ramp is two neurons; `spare` more carry the formula's linear part."""
    wanted = constant / lesson.tol + 2 if lesson.tol else (lesson.neurons or 0) - spare
    if not wanted + spare <= MAX_BARRON_UNITS:
        raise RelucError(
            f"barron would draw {wanted:.3g} neurons, past the limit of {MAX_BARRON_UNITS:,}; "
            "ask for less, or use topology auto"
        )
    if wanted < 2:
        raise RelucError(f"barron needs at least {2 + spare} neurons here; allow that many")
    return int(wanted // 2)


def _read_spectra(lesson: Lesson) -> tuple[list[_Spectrum], Floats]:
    """The formula's waves and Gaussians, and the slopes of its linear part."""
    refusal = RelucError(
        "barron needs a Fourier representation, so the target must be a formula that sums sines, "
        "cosines and Gaussians of affine forms; write it so, or use topology auto"
    )
    if not isinstance(lesson.target, Expr):
        raise refusal
    low, high = lesson.ends
    splitter = Splitter(lesson.variables)

    def form(total: Sum) -> Floats:
        if any(index >= len(low) for index, _ in total.weights):
            raise refusal
        slopes = np.array([float(dict(total.weights).get(k, 0)) for k in range(len(low))])
        return np.append(slopes * (high - low) / 2, slopes @ (low + high) / 2 + float(total.offset))

    spectra, linear = [], []
    for index, weight in splitter.split(lesson.target).weights:
        term = splitter.terms[index]
        if term.kind == "input":
            linear.append((index, weight))
        elif angle := splitter.inside(term, ["sin", "cos"]):
            wave = form(angle)
            wave[-1] -= math.pi / 2 * (term.body.op == "sin")
            spectra.append(_Spectrum(float(weight), wave[None], gaussian=False))
        elif (power := splitter.inside(term, ["exp"])) and (
            sides := splitter.sides(Sum(power.weights) * -2)
        ):
            peak = math.exp(min(float(power.offset), math.log(largest("float64"))))
            spectra.append(_Spectrum(float(weight) * peak, np.array([*map(form, sides)]), True))
        else:
            raise refusal
    if not spectra:
        raise refusal
    return spectra, form(Sum(tuple(linear)))[:-1]


def _network(
    lesson: Lesson, forms: Floats, sizes: Floats, slopes: Floats, random: np.random.Generator
) -> Graph:
    """One random ramp of each wave, on either side of the centre, scaled to stand for them all."""
    low, high = lesson.ends
    sides = random.choice([-1.0, 1.0], len(forms))
    frequencies, phases = sides[:, None] * forms[:, :-1], sides * forms[:, -1]
    reach = np.abs(frequencies).sum(axis=1)
    # With this many strips, straightening the waves adds only C/(64k) to the squared error.
    strips = np.ceil(np.sqrt(reach * math.sqrt(2 * len(forms))))
    width = reach / strips
    foot = width * np.floor(strips * random.random(len(forms)))
    steepness = 2 * sizes * (np.cos(foot + width + phases) - np.cos(foot + phases)) / width**2

    builder = Builder(len(low))
    unit = (builder.input - (low + high) / 2) * (2 / (high - low))
    z, lift = unit.map(frequencies), np.abs(slopes).sum()
    carried = [unit.map([slopes], lift)] if lift else []
    hidden = builder.layer(stack([z - foot, z - (foot + width), *carried]))
    centre = lesson.values((low + high)[None] / 2)
    weights = np.concatenate([steepness, -steepness, np.ones(len(carried))])
    return builder.finish(hidden.map([weights], centre - lift))
