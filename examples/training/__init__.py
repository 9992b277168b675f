"""The parts of train.py: the model and its update, checkpoints, and a trainer per framework."""
