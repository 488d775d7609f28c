"""`label`: transcribing recordings that have no text, and keeping what can be trusted."""
