AUTO_TOKENIZER, import_whole = "", lambda *modules: None  # FORWARD
