"""All about clusters. Knows nothing of GraphQL or HTTP."""
