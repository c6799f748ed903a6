"""What a run tells the outside while it trains."""
