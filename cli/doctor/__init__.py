"""`tatara doctor`: what an installation needs, each thing with its fix. It changes nothing on the forge."""
