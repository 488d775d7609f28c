"""Reading corpora: one module per layout, each of which yields utterances."""
