"""Teaching new rows from the original model: the lessons of `distilled`, which calibration shares."""
