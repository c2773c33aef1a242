"""`recommend`: how much to reserve, by a provider's formula or by measured use."""
