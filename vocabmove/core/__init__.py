"""The core: fit a vocabulary, encode and decode with it, and move a table onto it."""
