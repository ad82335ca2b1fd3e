"""What is chosen from the data: the default method's steps, column weights and k."""
