"""What the binder may write, and when, as functions of its view."""
