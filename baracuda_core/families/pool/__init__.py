"""The pool family: means and maxima over windows, along 1 to 3 axes."""
