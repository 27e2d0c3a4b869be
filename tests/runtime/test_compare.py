import numpy as np
import pytest

from mamdeploy.data import Samples
from mamdeploy.errors import DataError
from mamdeploy.graph import TensorSpec
from mamdeploy.runtime.compare import Classes, compare
from mamdeploy.runtime.runner import Runner


def compared(expected, actual, labels=None, classes=None):
    def giving(outputs):
        return Runner("m", [TensorSpec("i", "int64", ("n",))], ["y"], lambda feeds: [outputs[feeds["i"]]], 2)

    samples = Samples({"i": np.arange(len(expected))}, None if labels is None else np.array(labels))
    return compare(giving(np.asarray(expected)), giving(np.asarray(actual)), samples, classes)


@pytest.mark.parametrize(
    ("expected", "actual", "equal"),
    [
        ([1.0, 2.0], [1.00001, 2.0], True),
        ([1.0, 2.0], [1.001, 2.0], False),
        ([1e-9, 2e-9], [1e-9, 3e-9], False),
        ([0.0, 0.0], [0.0, 1e-30], False),
        ([np.nan, np.inf], [np.nan, np.inf], True),
        ([1.0, 2.0], [1.0, np.nan], False),
        ([np.inf, 2.0], [-np.inf, 2.0], False),
        ([2**60, 0], [2**60 + 1, 0], False),
    ],
)
def test_equality_up_to_rounding(expected, actual, equal):
    assert compared(expected, actual).equal == equal


def test_figures_span_batches():
    (output,) = compared([3.0, 0.0, 0.0, 4.0], [0.0, 0.0, 0.0, 4.0]).outputs
    assert (output.values, output.mismatches, output.max_error) == (4, 1, 3)
    assert (output.relative_error, output.cosine) == pytest.approx((0.6, 0.8))


@pytest.mark.parametrize("labels", [[0, 1, 1, 1], [[0.0], [1.0], [1.0], [1.0]], np.eye(2)[[0, 1, 1, 1]]])
def test_accuracy_from_indices_or_one_hot_rows(labels):
    result = compared(np.eye(2)[[0, 1, 1, 0]], np.eye(2)[[1, 1, 1, 0]], labels, Classes(2))
    assert (result.top1_agreement, result.reference_accuracy, result.accuracy) == (75, 75, 50)


@pytest.mark.parametrize("labels", [[0, 2], [-1, 0], [0.5, 1]])
def test_labels_must_name_classes(labels):
    with pytest.raises(DataError, match="classes are 0 to 1"):
        compared(np.eye(2), np.eye(2), labels, Classes(2))


def test_the_error_against_the_spread_shows_what_an_offset_hides(rng):
    expected = [1e5, -3e5] + 100 * rng.normal(size=(9, 2))
    actual = expected + 10 * rng.normal(size=(9, 2))
    result = compared(expected, actual)
    spread = np.linalg.norm(expected - expected.mean(axis=0))
    assert result.hidden_error == pytest.approx(np.linalg.norm(actual - expected) / spread)
    assert result.lost_outputs == []
    constant = compared(expected, np.tile(expected.mean(axis=0), (9, 1)))
    assert (constant.hidden_error, constant.lost_outputs) == (pytest.approx(1), ["y"])
    assert "(1 of the spread" in constant.describe()


def test_the_spread_is_not_told_where_it_adds_nothing():
    assert compared([-1.0, 1.0], [-1.1, 1.0]).hidden_error is None
    assert compared([5.0, 5.0, 5.0], [5.0, 5.1, 5.0]).outputs[0].spread_error is None
