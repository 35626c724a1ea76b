"""Closed-form classifiers: least squares, Fisher, total error rate and AUC, as one solver."""
