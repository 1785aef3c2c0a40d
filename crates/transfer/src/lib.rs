//! Zone transfers, NOTIFY and refresh as state machines.
