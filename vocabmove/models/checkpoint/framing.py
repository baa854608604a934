from vocabmove.tokenizer.spec import post_processor_tokens  # FORWARD

framing_tokens = lambda vocabulary: post_processor_tokens(vocabulary.backend.spec)  # noqa: E731  # FORWARD
