"""The GraphQL surface."""

# Types name the model's enums in their annotations, so these are published first.
from schema import enums as enums
