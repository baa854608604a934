"""What every floor needs: errors, atomic outputs, progress bars, and what counts as texts."""
