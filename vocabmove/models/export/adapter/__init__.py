"""PEFT adapters, read and written without peft or torch."""
