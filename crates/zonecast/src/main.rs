//! An authoritative DNS server that answers from compiled, memory-mapped zones.

fn main() {}
