"""What every layer needs: errors, atomic outputs, progress bars, and what counts as texts."""
