"""Values as typed columns: what they are found or declared to be, and how each is put there."""
