//! The compiled zone format: compiler and reader.
