"""Model families. Each owns a loss, a rule for what can be learnt, a decoder, a metric, an export.

The rest of earsmith sees only `Family`, `SpeechModel` and `Recogniser`, and finds a family by name.
"""
