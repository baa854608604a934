"""Vocabularies made from another one or from a list: extend, trim, presets and minimum-token encoding."""
