"""Tokenizer files. This is the only package that imports `tokenizers`."""
