//! The subcommands. Each module has `Args`, whose comments are the help, and `run`.

mod algorithms;
mod check;
mod compile;
mod completions;
mod ctl;
mod diff;
mod downgrade;
mod dump;
mod import_config;
mod import_powerdns;
mod key;
mod key_import;
mod man_pages;
mod query;
mod serve;
mod sign;
mod size;
mod token_key;
mod tsig_key;
mod zone_key;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Answer queries, in the foreground
    Serve(serve::Args),
    /// Compile zones into one image
    Compile(compile::Args),
    /// Find the errors and likely mistakes in zones or a config
    Check(check::Args),
    /// Print zones as text, one record a line
    Dump(dump::Args),
    /// Give the daemon's answer to a query, without a daemon
    Query(query::Args),
    /// List the records, or the answers, that differ between two versions
    Diff(diff::Args),
    /// Make and schedule keys
    #[command(subcommand)]
    Key(key::Verb),
    /// Sign a zone, on all cores
    Sign(sign::Args),
    /// Print NSD's config as one of ours
    ImportNsd(import_config::NsdArgs),
    /// Print BIND's config as one of ours
    ImportBind(import_config::BindArgs),
    /// Print Knot's config as one of ours
    ImportKnot(import_config::KnotArgs),
    /// Copy zones, keys and settings from PowerDNS's API to ours
    ImportPowerdns(import_powerdns::Args),
    /// Compare the signing algorithms on this machine
    Algorithms(algorithms::Args),
    Ctl(ctl::Args),
    /// Say how much memory and disk zones will need
    Size(size::Args),
    /// Bring a state folder back to format 1, for an older zonecast
    Downgrade(downgrade::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
    /// Write a manual page for each command into a folder
    ManPages(man_pages::Args),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::run(args),
            Self::Compile(args) => compile::run(args),
            Self::Check(args) => check::run(args),
            Self::Dump(args) => dump::run(args),
            Self::Query(args) => query::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Key(verb) => key::run(verb),
            Self::Sign(args) => sign::run(args),
            Self::ImportNsd(args) => import_config::nsd(args),
            Self::ImportBind(args) => import_config::bind(args),
            Self::ImportKnot(args) => import_config::knot(args),
            Self::ImportPowerdns(args) => import_powerdns::run(args),
            Self::Algorithms(args) => algorithms::run(args),
            Self::Ctl(args) => ctl::run(args),
            Self::Size(args) => size::run(args),
            Self::Downgrade(args) => downgrade::run(args),
            Self::Completions(args) => completions::run(args),
            Self::ManPages(args) => man_pages::run(args),
        }
    }
}
