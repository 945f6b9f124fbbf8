"""What a backbone is given: the images, the choice of views and the depth range."""
