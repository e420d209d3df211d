"""Judges Muster by what the API server shows. It imports none of Muster's code."""
