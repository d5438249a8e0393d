"""The slow monitor and the pooled estimate, which work on histograms of many windows. Needs NumPy alone."""
