//! Zone text to records and back.
