//! The state folder: manifest, journal, merge and history.
