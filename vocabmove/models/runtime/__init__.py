"""The torch runtime: loading a model, and running it on windows of text."""
