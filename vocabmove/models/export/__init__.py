"""Carry what was made for the original model over to the moved one: PEFT adapters and GGUF files."""
