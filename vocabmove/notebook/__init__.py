"""What the notebooks show: analyses that each give a DataFrame, and the workings of displays and plots."""
