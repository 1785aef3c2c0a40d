//! NSD's config.

mod access;
mod file_names;
mod keys;
mod server;
mod settings;
mod syntax;
mod unsupported;
mod zones;

use std::path::Path;

use diagnostic::Diagnostic;

use self::keys::Keys;
use self::syntax::Clause;
use crate::Imported;
use crate::output::Output;

/// Fails on a config that NSD would refuse too.
pub fn nsd(path: &Path) -> Result<Imported, Diagnostic> {
    let clauses = syntax::read(path)?;
    let mut out = Output::of(path);
    let server_options = server::convert(&clauses, path, &mut out)?;
    let keys = Keys::convert(&clauses, &server_options, &mut out)?;
    let zones = zones::convert(&clauses, &server_options, &keys, &mut out)?;
    Ok(out.finish(zones))
}

fn clauses_of<'a>(clauses: &'a [Clause], kind: &'a str) -> impl Iterator<Item = &'a Clause> {
    clauses.iter().filter(move |clause| clause.head.name == kind)
}
