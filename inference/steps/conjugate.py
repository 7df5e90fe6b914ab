"""`Conjugate`: exact draws of normal means, and of gamma and inverse-gamma variances."""

from typing import Any

import numpy as np

from ..graph.conjugate import conjugate_draws
from ..graph.density import Density
from ..graph.parameters import read_parameters
from ..laplace.walker import Walker
from .base import GraphStep


class Conjugate(GraphStep):
    """Gibbs draws for variables whose prior is conjugate to their normal or log-normal children.

    With children ``y_j ~ N(m_j, s_j**2)``, or their logarithms, the conditionals are (Gelman et al., Bayesian
    Data Analysis, 3rd edition, sections 2.5 and 2.6)::

        mean      mu ~ N(a, b**2)    ->  precision 1/b**2 + sum(1/s_j**2),
                                         mean (a/b**2 + sum(y_j/s_j**2)) / precision
        variance  v ~ InvGamma(a, b) ->  InvGamma(a + n/2, b + sum((y_j - m_j)**2)/2)
        precision t ~ Gamma(a, b)    ->  Gamma(a + n/2, b + sum((y_j - m_j)**2)/2)

    The sums run over the children that select each element, so ``mu[label]`` gives each class its own. The
    form is read from the graph and confirmed against `model.logp`. A Potential on the variable, such as an
    ordering of the classes, accepts or rejects the draw.

    Parameters
    ----------
    vars : list of model variables
        One without a conjugate form raises a ValueError.
    model : pm.Model, optional
        By default, the model in context.
    backend : "tape" or "pytensor"
    """

    name = "conjugate"

    def _build(self, density: Density) -> None:
        density = density.with_pixel_variables([])
        logp = density.program([density.logp])
        density.check_against_model(logp(density.start)[0])
        self._draws = conjugate_draws(density, read_parameters(density), logp, self.vars)
        exact = {value for draw in self._draws for value in draw.values}
        if others := [density.name_of(value) for value in self.vars if value not in exact]:
            raise ValueError(
                f"{', '.join(others)} has no conjugate form: that needs a Normal prior on the mean, or a Gamma or "
                "InverseGamma prior on the precision or variance, of Normal or LogNormal variables alone"
            )

    def _move(self, state: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        for draw in self._draws:
            draw(state, self.rng)
        return state, {}


def draw_conjugates(walker: Walker) -> None:
    for draw in walker.target.conjugates:
        draw(walker.state, walker.rng)
        walker.move_to(walker.state)
