"""The ways to build a new token's rows."""
