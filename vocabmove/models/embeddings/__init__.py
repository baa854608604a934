"""The embeddings of new tokens: the methods that initialise them, and their training."""
