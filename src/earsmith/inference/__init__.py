"""Using a model of any family: loading it, transcribing files, and evaluating it."""
