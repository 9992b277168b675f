"""cuDNN's execution plans, as native steps."""
