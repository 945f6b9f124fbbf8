"""What every network shares: choosing parts of a photo, cutting and painting tiles, and the disk cache."""
