"""Newton's method, conjugate gradients and eigenvalues, in NumPy, on matrices and on functions that multiply by one."""
