"""A package, so that its gateways stop and its jobs are cancelled before other tests run."""
