//! Zone text to records and back (RFC 1035 §5).

mod characters;
mod confine;
mod drain;
mod fault;
mod final_dot;
mod generate;
mod guessed_apex;
mod include;
mod lexer;
mod load;
mod name;
mod parallel;
mod parser;
mod print;
mod rdata;
mod rdata_text;
mod reader;
mod simd;
mod slips;
mod source;

pub use confine::resolve_zone_file;
pub use load::{
    Failure, Options, Origin, Parsed, parse_records, read, read_text, records, scan, zone,
};
pub use print::{print, to_text, write_zone, write_zone_within};
pub use rdata::{parse_time, print_rdata};
pub use rdata_text::parse_rdata;
pub use reader::STANDARD_INPUT;
pub use source::{SourceFile, Stamp};
