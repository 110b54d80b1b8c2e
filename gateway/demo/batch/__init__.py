"""The one batch queue behind all five dialects."""
