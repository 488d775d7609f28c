"""Networks: one module per architecture. They know no loss and no decoder."""
