"""`align`: cutting long recordings into clips, by the loose transcripts that lie beside them."""
