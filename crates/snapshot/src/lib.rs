//! Immutable views of zones: an image with its overlay, and the table of zones.
