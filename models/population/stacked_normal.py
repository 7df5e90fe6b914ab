"""The density of many small multivariate normals at once. `pm.MvNormal` factorises them one by one."""

# PyTensor's annotations of operators are wrong.
# pyright: reportOperatorIssue=false, reportIndexIssue=false

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op


class StackedNormal(Op):
    """From (block, n) residuals and (block, n, n) covariances to each block's log density and its two gradients."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(
            self, [pt.as_tensor(each) for each in inputs], [pt.dvector(), pt.dmatrix(), pt.dtensor3()]
        )

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        residual, covariance = inputs
        try:
            log_root = np.log(np.linalg.cholesky(covariance).diagonal(axis1=1, axis2=2))
            precision = np.linalg.inv(covariance)
        except np.linalg.LinAlgError:  # a scale overflowed, and the proposal is rejected
            log_root, precision = np.full(residual.shape, np.nan), np.full(covariance.shape, np.nan)
        pull = np.matvec(precision, residual)
        output_storage[0][0] = -(log_root + (np.log(2 * np.pi) + residual * pull) / 2).sum(axis=1)
        output_storage[1][0] = -pull
        output_storage[2][0] = (pull[:, :, None] * pull[:, None] - precision) / 2

    def infer_shape(self, *context: Any) -> list[Any]:
        residual, covariance = context[-1]
        return [residual[:1], residual, covariance]

    def pullback(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Variable]
    ) -> list[Variable]:
        return [cotangents[0][:, None] * outputs[1], cotangents[0][:, None, None] * outputs[2]]


def stacked_normal_logp(value: Any, mean: Any, covariance: Any) -> Any:
    return StackedNormal()(value - mean, covariance)[0]
