"""The sizes that elastic jobs should have, and the room that is held for their growth."""
