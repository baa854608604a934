"""GGUF files for llama.cpp. Only `move` can be imported without the `gguf` extra."""
