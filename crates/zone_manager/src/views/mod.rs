//! What is done for views apart from a zone's commit: their reloads, IXFRs and moves.

mod ixfr;
mod moves;
mod reload;
