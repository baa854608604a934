from vocabmove.models.checkpoint.tokenizer_settings import listing as listing  # FORWARD
