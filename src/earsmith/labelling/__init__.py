"""`label`: a corpus from recordings without text, by a model whose doubtful labels are dropped."""
