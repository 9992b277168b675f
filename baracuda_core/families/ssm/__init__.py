"""The ssm family: the convolution and the scans of Mamba layers."""
