"""The resources that people configure and read, and the closed vocabularies in them."""
