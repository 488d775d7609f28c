"""One module a corpus layout, each yielding utterances."""
