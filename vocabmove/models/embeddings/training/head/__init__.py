"""Fitting an untied LM head to cached hidden states, by Newton steps."""
