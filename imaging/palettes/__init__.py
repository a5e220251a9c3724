"""A picture's colours: picking them, moving them and snapping to them."""
