//! The two ways in, a whole zone and a change.
