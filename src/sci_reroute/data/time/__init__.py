"""Time: `parsing` reads dates as they are written, `calendars` works with them, and `steps` spaces them."""
