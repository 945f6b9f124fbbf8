"""The paper's two modules, alpha normalization and 3D sampling, and our backdrop."""
