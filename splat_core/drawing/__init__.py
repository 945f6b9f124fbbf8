"""A scene with all that decides how it is drawn."""
