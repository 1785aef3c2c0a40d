//! Knot's config, as Knot DNS 3.4 reads it.

mod acl;
mod commands;
mod default_ttl;
mod definitions;
mod file_names;
mod item;
mod remotes;
mod server;
mod settings;
mod signing;
mod syntax;
mod unsupported;
mod zones;

use std::path::Path;

use diagnostic::Diagnostic;

use self::definitions::Definitions;
use crate::Imported;
use crate::output::Output;

/// Fails on a config that Knot would refuse too.
pub fn knot(path: &Path) -> Result<Imported, Diagnostic> {
    let items = syntax::read(path)?;
    if !items.iter().any(|item| ["server", "zone"].contains(&&*item.section)) {
        let advice = "give Knot's main config, which is often /etc/knot/knot.conf";
        return Err(Diagnostic::error("the file holds no server and no zone", advice).in_file(path));
    }
    let mut out = Output::of(path);
    let definitions = Definitions::read(&items, path, &mut out)?;
    server::convert(&definitions, &mut out)?;
    let zones = zones::convert(&definitions, &mut out)?;
    Ok(out.finish(zones))
}
