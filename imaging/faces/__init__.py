"""Finding faces in reference photos and in predictions."""
