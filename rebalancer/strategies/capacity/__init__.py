"""Node usage, free capacity and reservations, shared by the strategies."""
