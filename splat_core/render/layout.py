"""The table of splats: one row of 16 floats, a cache line, for each projected Gaussian or surfel.

At an offset d from its centre a splat has alpha exp(log opacity − ½ dᵀ·conic·d / (1 + tilt·d)²); only surfels tilt.
The box holds the first and last pixel that it can reach, and is empty (all zero but LEFT) for one that is not drawn.
Gradients come in the same columns, with the centre's absolute gradient in place of the box.
"""

X, Y, CONIC_XX, CONIC_XY, CONIC_YY, LOG_OPACITY, RED, GREEN, BLUE, DEPTH, TILT_X, TILT_Y = range(12)
LEFT, TOP, RIGHT, BOTTOM = range(12, 16)
ABS_X, ABS_Y = LEFT, TOP
COLUMNS = 16
