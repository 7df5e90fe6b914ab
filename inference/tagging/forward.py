"""Frame after frame: predict the quilt, let it settle which quad is which, then refine on the image.

Where more than one correspondence is plausible, each is carried on as a history of its own, with its weight.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ...imaging.tagging.quads import CORNERS, Quads, detect_quads
from ...imaging.tagging.wall import pixels_of
from ...models.tagging.forecast import Forecast
from ...models.tagging.motion import MotionModel
from ...models.tagging.prior import QuiltPrior
from ...models.tagging.quilt import (
    DEAD,
    Lattice,
    Prediction,
    QuiltModel,
    as_complex,
    prediction_covariance,
    quilt_model,
)
from .likeness import Likeness, blended
from .quilt import DOUBLINGS, QuiltDraws, restricted_modes, sample_quilt
from .refine import DISTINCT, FrameFitter

SEARCH_MARGIN = 1.2  # tag spacings around the predicted centres in which quads are sought
RELEARNING = (1, 3)  # the frames after which the anatomy is learnt again
QUAD_SD = 0.1  # of a detected centre, in tag spacings
LEAST_WEIGHT = 0.02  # of a history that is carried on; a lighter one could not move a 90% interval
MOST_HISTORIES = 3
STRETCHES = 8  # prior's parameter: how many stretches of the wall leave systole's path independently


@dataclass(frozen=True, eq=False)
class FrameResult:
    """One frame's potential quads, quilt and (knot, 2) displacement coefficients."""

    quads: Quads
    quilt: QuiltDraws
    coefficients: np.ndarray


@dataclass(frozen=True, eq=False)
class History:
    """One correspondence through the frames so far. `reference` is its (pixel,) picture of the tissue."""

    results: tuple[FrameResult, ...]
    reference: np.ndarray
    log_weight: float = 0.0

    @property
    def coefficients(self) -> np.ndarray:
        return np.array([result.coefficients for result in self.results])


class ForwardPass:
    """Tracks the quads of a `MotionModel` through its cine. `sampling` goes to `sample_quilt`."""

    def __init__(
        self, model: MotionModel, prior: QuiltPrior, rng: np.random.Generator, **sampling: int
    ) -> None:
        self.model, self.prior, self._rng, self._sampling = model, prior, rng, sampling
        self.lattice, self._fitter, self._likeness = (
            Lattice(model.indices),
            FrameFitter(model),
            Likeness(model),
        )
        self._slopes = [model.field.design(model.centres, axis) for axis in (0, 1)]

    def run(self) -> Iterator[list[History]]:
        """Yield the plausible histories after each frame, the likeliest first."""
        model, fitter, still = self.model, self._fitter, np.zeros((self.model.field.size, 2))
        first = FrameResult(*self._match(0, still, None)[:2], still)
        histories = [History((first,), self._likeness.pictures(0, still[None])[:, 0])]
        yield histories
        for frame in range(1, len(model.frames)):
            histories = self._pruned(
                [each for history in histories for each in self._advance(frame, history)]
            )
            histories = [self._mixed(frame, history) for history in histories]
            if frame in RELEARNING:
                images = model.pull_back(range(1, frame + 1), histories[0].coefficients[1:])[0]
                fitter.expect(model.relearnt(fitter.appearance, model.laid, images))
            yield histories

    def _mixed(self, frame: int, history: History) -> History:
        """The history, with its last quilt sampled again around its own field if the chains did not mix.

        A prediction that lies between two tags leaves two modes. Each is by now a history of its own,
        in which the quads lie within `DISTINCT` of its field.
        """
        *earlier, result = history.results
        if result.quilt.has_mixed or self._sampling["chains"] == 1:
            return history
        quads, quilt, _ = self._match(frame, result.coefficients, None)
        return replace(history, results=(*earlier, FrameResult(quads, quilt, result.coefficients)))

    def _pruned(self, histories: list[History]) -> list[History]:
        """The heaviest histories, with weights that add up to 1. Those that have met again become one."""
        kept: list[History] = []
        for history in sorted(histories, key=lambda each: -each.log_weight):
            for k, other in enumerate(kept):
                pairs = zip(history.results[-2:], other.results[-2:], strict=True)
                if all(self._fitter.distance(a.coefficients - b.coefficients) < DISTINCT for a, b in pairs):
                    kept[k] = replace(other, log_weight=np.logaddexp(other.log_weight, history.log_weight))
                    break
            else:
                kept.append(history)
        best = max(each.log_weight for each in kept)
        kept = [each for each in kept if each.log_weight > best + np.log(LEAST_WEIGHT)][:MOST_HISTORIES]
        total = np.logaddexp.reduce([each.log_weight for each in kept])
        return sorted(
            (replace(each, log_weight=each.log_weight - total) for each in kept),
            key=lambda each: -each.log_weight,
        )

    def _match(
        self, frame: int, expected: np.ndarray, step: np.ndarray | None
    ) -> tuple[Quads, QuiltDraws, QuiltModel]:
        """Sample the quilt around a prediction that took this `step`, or without one around a settled field."""
        model, at_nodes = self.model, self._fitter.at_nodes
        grid, image, centres = model.grid, model.frames[frame], model.centres + at_nodes @ expected
        gradient = np.eye(2) + np.stack([slope @ expected for slope in self._slopes], axis=1)
        if step is None:
            near = replace(self.prior, prediction_sd=min(self.prior.prediction_sd, DISTINCT / 2))
            covariance, doublings = prediction_covariance(0 * centres, grid.spacing, near), DOUBLINGS
        else:
            covariance, doublings = prediction_covariance(at_nodes @ step, grid.spacing, self.prior), 1
        prediction = Prediction(centres, CORNERS @ grid.edges @ gradient, covariance)

        searched = np.zeros(image.shape, dtype=bool)
        searched[pixels_of(centres - model.corner, image.shape)] = True
        searched = np.asarray(ndimage.maximum_filter(searched, 2 * round(SEARCH_MARGIN * grid.spacing) + 1))
        quads = detect_quads(image, grid, searched).shifted(model.corner)
        posterior = quilt_model(
            self.lattice,
            prediction,
            quads,
            spacing=grid.spacing,
            area=float(searched.sum()),
            prior=self.prior,
        )
        return (
            quads,
            sample_quilt(posterior, random_seed=self._rng, doublings=doublings, **self._sampling),
            posterior,
        )

    def _settle(self, frame: int, guess: np.ndarray, last: np.ndarray) -> Iterator[tuple[FrameResult, float]]:
        """Sample the quilt around one prediction. Yield each correspondence in its draws, with its share.

        One differs from the mode's if it puts a tenth of the nodes on other tags.
        """
        fitter, spacing, elapsed = self._fitter, self.model.grid.spacing, np.diff(self.model.clock)[frame - 1]
        quads, quilt, posterior = self._match(frame, guess, guess - last)
        draws, spots = quilt.mappings.reshape(-1, len(self.lattice)), np.vstack([quads.centres, [0, 0]])
        predicted = self.model.centres + fitter.at_nodes @ guess

        def fitted(mode: np.ndarray, held: np.ndarray) -> FrameResult:
            precision = (held == mode).mean(axis=0) * (mode != DEAD) / (QUAD_SD * spacing) ** 2
            start = guess + fitter.through(spots[mode] - predicted, precision)
            return FrameResult(quads, quilt, fitter.refine(frame, guess, start, elapsed))

        result = fitted(quilt.mode, draws)
        places = as_complex(self.model.centres + fitter.at_nodes @ result.coefficients)
        astray = (np.abs(as_complex(spots)[draws] - places) > spacing / 2) & (draws != DEAD)
        rival = astray.mean(axis=1) > 0.1
        if LEAST_WEIGHT < (share := rival.mean()) < 1 - LEAST_WEIGHT:
            other = fitted(restricted_modes(draws[rival], posterior), draws[rival])
            if fitter.distance(other.coefficients - result.coefficients) > DISTINCT:
                yield from ((result, 1 - share), (other, share))
                return
        yield result, 1.0

    def _advance(self, frame: int, history: History) -> list[History]:
        """Try each prediction that could lead to other tags, and weigh what it leads to.

        Tags repeat, so they cannot tell a long step from a short one the other way. Beside the plain
        prediction, one therefore retraces or rescales the motion so far, one follows the anatomy, and one
        lies a whole tag from the first result, if that is about as near to the plain one.
        """
        model, fitter, last = self.model, self._fitter, history.results[-1].coefficients
        forecast = Forecast(model, history.coefficients, fitter.at_nodes)
        plain, likeness = forecast.plain, self._likeness
        spread = prediction_covariance(fitter.at_nodes @ (plain - last), model.grid.spacing, self.prior)
        precision = np.linalg.inv(spread)

        def surprise(fields: np.ndarray) -> np.ndarray:
            """Minus the log prior of the fields' places. An error along systole's path is shared by the whole wall."""
            misses = fitter.at(np.concatenate([fields - plain, forecast.off_path(fields - plain)]))
            return [1, STRETCHES] @ np.vecdot(misses @ precision, misses).mean(axis=0).reshape(2, -1) / 2

        def log_density(fields: np.ndarray) -> np.ndarray:
            return likeness.log_bayes_factors(likeness.pictures(frame, fields), history.reference) - surprise(
                fields
            )

        others = np.array(forecast.others)
        guesses = np.concatenate([[plain], others[fitter.distances(others - plain) > DISTINCT / 2]])
        best = guesses[log_density(guesses).argmax()]
        found: list[tuple[FrameResult, float]] = []

        def is_new(field: np.ndarray) -> bool:
            return all(fitter.distance(field - result.coefficients) > DISTINCT for result, _ in found)

        def likely_guesses() -> Iterator[np.ndarray]:
            yield from (best, plain, likeness.follow_anatomy(frame, last, best))
            shifts = np.vstack([[0, 0], model.grid.edges, -model.grid.edges])
            costs = surprise(shifted := found[0][0].coefficients + shifts[:, None])
            yield from shifted[costs < costs[0] - np.log(LEAST_WEIGHT)]

        tried: list[np.ndarray] = []
        for guess in likely_guesses():
            if is_new(guess) and all(fitter.distance(guess - other) > DISTINCT / 2 for other in tried):
                found += [each for each in self._settle(frame, guess, last) if is_new(each[0].coefficients)]
                tried.append(guess)
        fields = np.array([result.coefficients for result, _ in found])
        bending = np.array([forecast.bending(field) for field in fields])
        weights = history.log_weight + np.log([share for _, share in found]) + log_density(fields) - bending
        return [
            History((*history.results, result), blended(history.reference, picture), weight)
            for (result, _), picture, weight in zip(
                found, likeness.pictures(frame, fields).T, weights, strict=True
            )
        ]
