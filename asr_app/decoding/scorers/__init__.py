"""What guides a search: a language model, hotwords, or the CTC head."""
