"""What a fitted model says about a table: profiles, stability, unusual rows and a map."""
