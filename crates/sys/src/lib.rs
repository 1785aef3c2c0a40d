//! Every unsafe line, behind a safe face.
