"""Resizing images and filling their gaps."""
