"""Finding a family's parameters: the one iteration, seeding, restarts and the genetic searches."""
