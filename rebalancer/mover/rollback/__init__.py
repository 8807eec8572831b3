"""Records the temporary changes of a pass, and rolls them back."""
