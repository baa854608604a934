"""GGUF files for llama.cpp. Only `carrying` can be imported without the `gguf` extra."""
