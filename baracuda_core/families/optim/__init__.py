"""The optim family: optimizer steps and loss scaling, over lists of tensors."""
