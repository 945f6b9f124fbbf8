"""Niantic's SPZ format (github.com/nianticlabs/spz)."""
