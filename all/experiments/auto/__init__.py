"""`auto`: probe a problem, form candidates, and race them. Nothing else picks among algorithms."""
