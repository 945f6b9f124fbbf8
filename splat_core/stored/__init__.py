"""The one reader of what users have stored: runs and splat files. It executes nothing in them."""
