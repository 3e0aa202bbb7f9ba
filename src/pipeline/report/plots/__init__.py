"""The figures of every experiment. Each function returns blocks, and draws only when asked."""
