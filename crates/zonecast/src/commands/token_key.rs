//! `zonecast key token`.

use data_encoding::HEXLOWER;
use toml_edit::{Table, value};

use super::tsig_key::{print_table, random_bytes};

const SECRET_LEN: usize = 32;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The token's name, by which the history and the log show it
    name: String,
}

pub(crate) fn run(Args { name }: Args) -> anyhow::Result<()> {
    let secret = HEXLOWER.encode(&random_bytes(SECRET_LEN)?);
    print_table("token", &name, Table::from_iter([("secret", value(secret))]))
}
