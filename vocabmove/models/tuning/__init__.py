"""Calibration: training the vocabulary tensors alone."""
