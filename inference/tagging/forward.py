"""Frame after frame: predict the quilt, let it settle which quad is which, then refine on the image."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...imaging.tagging.grid import lattice_nodes
from ...imaging.tagging.quads import CORNERS, Quads, detect_quads
from ...imaging.tagging.wall import distance_to, pixels_of
from ...models.tagging.motion import MotionModel
from ...models.tagging.prior import QuiltPrior
from ...models.tagging.quilt import DEAD, Lattice, Prediction, prediction_covariance, quilt_model
from ...models.tagging.template import BLOOD_FRAMES
from .quilt import QuiltDraws, sample_quilt
from .refine import DISTINCT, SURPRISE, FrameFitter

NODE_MARGIN = 0.35  # tag spacings around the tissue in which a quad's centre may lie
SEARCH_MARGIN = 1.5  # tag spacings around the predicted centres in which quads are sought
QUAD_SD = 0.1  # of a detected centre, in tag spacings


@dataclass(frozen=True, eq=False)
class FrameResult:
    """One frame's potential quads, quilt and (knot, 2) displacement coefficients."""

    quads: Quads
    quilt: QuiltDraws
    coefficients: np.ndarray


class ForwardPass:
    """Tracks the quads centred in `tissue` through the cine of a `MotionModel`."""

    def __init__(self, model: MotionModel, tissue: np.ndarray, prior: QuiltPrior) -> None:
        self.model, self.prior, grid = model, prior, model.grid
        near = distance_to(tissue) <= NODE_MARGIN * grid.spacing
        indices, centres = lattice_nodes(
            model.frames[grid.first_clear_frame][model.box], grid, near[model.box]
        )
        joined = Lattice(indices).largest_piece(np.ones(len(indices), dtype=bool))
        centres = centres[joined]
        self.lattice, self.centres = Lattice(indices[joined]), centres + model.origin
        self._at_nodes = model.field.design(centres)
        self._slopes = [model.field.design(centres, axis) for axis in (0, 1)]
        self._fitter = FrameFitter(model)

    def run(self, rng: np.random.Generator, **sampling: int) -> Iterator[FrameResult]:
        """Yield each frame's result; `sampling` goes to `sample_quilt`."""
        model, match = self.model, partial(self._match, rng=rng, sampling=sampling)
        last = step = np.zeros((model.field.size, 2))
        template = model.pull_back(0, last)[0]
        early = model.appearance.bands(template)  # follows the template until the blood has lost its tags
        yield FrameResult(*match(0, last, step), last)
        for frame in range(1, len(model.frames)):
            bands = model.appearance.bands(template)
            if frame <= model.grid.first_clear_frame + BLOOD_FRAMES + 1:
                early = bands
            bands = model.appearance.anchored(bands, early)
            result = self._advance(frame, bands, last, step, match)
            last, step = result.coefficients, result.coefficients - last
            template = self._updated(template, bands, model.pull_back(frame, last)[0])
            yield result

    def _match(
        self, frame: int, expected: np.ndarray, step: np.ndarray, rng: np.random.Generator, sampling: dict
    ) -> tuple[Quads, QuiltDraws]:
        grid, image = self.model.grid, self.model.frames[frame]
        centres = self.centres + self._at_nodes @ expected
        gradient = np.eye(2) + np.stack([slope @ expected for slope in self._slopes], axis=1)
        covariance = prediction_covariance(self._at_nodes @ step, grid.spacing, self.prior)
        prediction = Prediction(centres, CORNERS @ grid.edges @ gradient, covariance)

        marked = np.zeros(image.shape, dtype=bool)
        marked[pixels_of(centres, image.shape)] = True
        searched = distance_to(marked) <= SEARCH_MARGIN * grid.spacing
        quads = detect_quads(image, grid, searched)
        posterior = quilt_model(
            self.lattice,
            prediction,
            quads,
            spacing=grid.spacing,
            area=float(searched.sum()),
            prior=self.prior,
        )
        return quads, sample_quilt(posterior, random_seed=rng, **sampling)

    def _settle(
        self, frame: int, bands: np.ndarray, guess: np.ndarray, last: np.ndarray, match: Callable
    ) -> FrameResult:
        """Sample the quilt around one prediction, then refine from the field through its mode."""
        quads, quilt = match(frame, guess, guess - last)
        live = quilt.mode != DEAD
        design = self._at_nodes[live]
        shifts = quads.centres[quilt.mode[live]] - self.centres[live] - design @ guess
        precision = quilt.probability[live] / (QUAD_SD * self.model.grid.spacing) ** 2
        start = guess + self._fitter.through(design, shifts, precision)
        return FrameResult(quads, quilt, self._fitter.refine(frame, bands, guess, start))

    def _advance(
        self, frame: int, bands: np.ndarray, last: np.ndarray, step: np.ndarray, match: Callable
    ) -> FrameResult:
        """Try each prediction that could lead to other tags, and keep the one that ends up fitting best."""
        fitter, tried = self._fitter, []
        for guess in fitter.guesses(frame, bands, last, step):
            if all(fitter.distance(guess - result.coefficients) > DISTINCT for result in tried):
                tried.append(self._settle(frame, bands, guess, last, match))
        if len(tried) == 1:
            return tried[0]
        return min(
            tried,
            key=lambda r: (
                fitter.misfit(frame, bands, r.coefficients)
                + fitter.bending(r.coefficients - last)
                + SURPRISE * (r is not tried[0])
            ),
        )

    def _updated(self, template: np.ndarray, bands: np.ndarray, image: np.ndarray) -> np.ndarray:
        """Blend a frame into the template, unless its tags have dropped out and may return."""
        fit, tag_gain = self.model.appearance.explain(image, bands)
        return template + min(max(tag_gain / 0.6, 0), 1) ** 2 * ((image + fit) / 2 - template)
