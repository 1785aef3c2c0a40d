//! `zonecast serve`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use config::{Address, Flags, Server};
use wire::NameBuf;

const DEFAULTS: &str = "Without a config it listens on port 5300 of loopback, needs no root, and \
    keeps its state and control socket in the user's XDG folders. Flags override the config.";

#[derive(clap::Args)]
#[command(after_help = DEFAULTS)]
pub(crate) struct Args {
    /// Zone files, folders of zone files, or .zdb images
    #[arg(value_name = "SOURCE", required_unless_present_any = ["config", "state_dir"])]
    sources: Vec<PathBuf>,
    /// The config file
    // `ctl upgrade` repeats the old daemon's arguments, so `serve` may never lose a spelling.
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// An address to answer on, such as 127.0.0.1:5300 or [::]:53; may be repeated
    #[arg(long, value_name = "ADDR")]
    listen: Vec<Address>,
    /// Where to keep compiled zones and their history
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Where to open the socket for `zonecast ctl`
    #[arg(long, value_name = "PATH")]
    control_socket: Option<PathBuf>,
    /// How many threads answer over UDP [default: one a core]
    #[arg(long, value_name = "N", value_parser = worker_counts())]
    workers: Option<usize>,
    /// The zone that SOURCE holds
    #[arg(long, value_name = "NAME", requires = "sources")]
    origin: Option<NameBuf>,
    /// Where the paths of $INCLUDE in SOURCE start [default: at the including file]
    #[arg(long, value_name = "DIR", requires = "sources")]
    include_base: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    server::daemon::run(Flags {
        config: args.config,
        sources: args.sources,
        origin: args.origin,
        include_base: args.include_base,
        listen: args.listen.iter().map(|address| address.or_port(Address::DNS_PORT)).collect(),
        state_dir: args.state_dir,
        control_socket: args.control_socket,
        workers: args.workers.and_then(NonZeroUsize::new),
    })
}

fn worker_counts() -> RangedU64ValueParser<usize> {
    (1..=Server::MAX_WORKERS as u64).into()
}
