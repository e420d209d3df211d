"""A stand-in for the kubelets of all the sandbox's nodes."""
