"""Models written once against an ops namespace: `bc.ops`, or any adapter."""
