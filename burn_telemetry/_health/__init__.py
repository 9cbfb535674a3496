"""How a run is doing while it trains."""
