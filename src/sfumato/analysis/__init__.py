"""What a fitted model says about a table: profiles, cross-tabs, stability and outliers."""
