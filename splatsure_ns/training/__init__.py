"""How a run proceeds, and what we add to the paper: recipes, stages, densification, seeds and priors."""
