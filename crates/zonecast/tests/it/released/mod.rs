//! What release 0.1 promised: its names still work, and its state carries over.

mod downgrade;
mod interface;
mod state;
