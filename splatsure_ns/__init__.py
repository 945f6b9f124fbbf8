"""SplatSuRe: Gaussian splats above the photos' resolution, with super-resolution only where it is needed."""
