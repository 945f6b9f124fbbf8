"""`hires-splat make`: every stage, from footage to files that anyone can open."""
