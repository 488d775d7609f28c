"""Scoring any system's transcripts, and comparing systems on the same clips."""
