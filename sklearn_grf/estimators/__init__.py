"""The scikit-learn estimators. Import them from `sklearn_grf`."""
