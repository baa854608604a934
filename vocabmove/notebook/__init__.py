"""The analyses of moves, sizes and schemes. Each gives a DataFrame from one call."""
