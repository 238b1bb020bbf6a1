"""File formats. Each format's writer and reader sit together."""
