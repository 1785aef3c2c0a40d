//! Turns NSD's configuration into ours. What cannot be carried over is reported and kept as a
//! comment, and where access is concerned the result allows less, never more. [`signer`] reads
//! other signers' keys.

mod access;
mod file_names;
mod keys;
mod output;
mod server;
mod settings;
pub mod signer;
mod syntax;
mod unsupported;
mod zones;

use std::path::Path;

use diagnostic::{Diagnostic, Diagnostics};

use crate::keys::Keys;
use crate::output::Output;
use crate::syntax::Clause;

pub struct Imported {
    pub toml: String,
    /// A warning for each option that was not carried over as it stands.
    pub diagnostics: Diagnostics,
    pub zones: usize,
}

/// Fails on a config that NSD would refuse too.
pub fn nsd(path: &Path) -> Result<Imported, Diagnostic> {
    let clauses = syntax::read(path)?;
    let mut out = Output::default();
    out.comment(format_args!("Imported from {}", path.display()));
    out.flush();
    let server_options = server::convert(&clauses, path, &mut out)?;
    let keys = Keys::convert(&clauses, &server_options, &mut out)?;
    let zones = zones::convert(&clauses, &server_options, &keys, &mut out)?;
    let (toml, diagnostics) = out.finish();
    Ok(Imported { toml, diagnostics, zones })
}

fn clauses_of<'a>(clauses: &'a [Clause], kind: &'a str) -> impl Iterator<Item = &'a Clause> {
    clauses.iter().filter(move |clause| clause.head.name == kind)
}
