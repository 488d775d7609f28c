"""One module an architecture, behind one small interface."""
