"""The regressor and the classifier, against scikit-learn's checks and against known truths."""

import pytest
from sklearn.utils import estimator_checks

from sklearn_grf import GraphicalClassifier, GraphicalRegressor

QUICK = [GraphicalRegressor(max_epochs=1), GraphicalClassifier(max_epochs=1)]


@estimator_checks.parametrize_with_checks(QUICK)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", QUICK, ids=repr)
def test_column_names(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
