from vocabmove.models.checkpoint.token_ids import stored_ids as stored_ids  # FORWARD
