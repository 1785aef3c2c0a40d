//! BIND's config. Where versions differ, it is read as 9.20 reads it.

mod acl;
mod definitions;
mod lists;
mod peers;
mod server;
mod settings;
mod signing;
mod statement;
mod syntax;
mod unsupported;
mod update_policy;
mod views;
mod zones;

use std::path::Path;

use diagnostic::Diagnostic;

use self::acl::Acls;
use self::definitions::Definitions;
use self::views::Views;
use crate::Imported;
use crate::output::Output;

/// Fails on a config that BIND would refuse too.
pub fn bind(path: &Path) -> Result<Imported, Diagnostic> {
    let statements = syntax::read(path)?;
    if statement::find(&statements, "options zone view").is_none() {
        let advice =
            "give BIND's main config, which is often /etc/bind/named.conf or /etc/named.conf";
        return Err(
            Diagnostic::error("the file holds no options and no zone", advice).in_file(path)
        );
    }
    let mut out = Output::of(path);
    let definitions = Definitions::read(&statements, path, &mut out)?;
    let mut acls = Acls::new(&definitions);
    let views = Views::read(&statements, &definitions, &mut acls, &mut out)?;
    server::convert(&definitions, &views, &mut acls, &mut out)?;
    let zones = zones::convert(&definitions, &views, acls, &mut out)?;
    Ok(out.finish(zones))
}
