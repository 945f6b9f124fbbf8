"""`hires-splat prepare`: a video or a folder of photos in, a posed capture out."""
