"""Audit, pack, index and read a prepared corpus."""
