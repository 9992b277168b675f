"""Views, copies and tensors made from nothing."""
