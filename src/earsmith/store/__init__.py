"""The store: a corpus that has been checked, packed into shards and indexed."""
