//! `zonecast key tsig`.

use data_encoding::BASE64;
use ring::rand::{SecureRandom, SystemRandom};
use toml_edit::{DocumentMut, Table, value};
use wire::NameBuf;
use wire::tsig::Algorithm;

use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The key's name, which both servers must use
    name: NameBuf,
    /// hmac-sha256, hmac-sha384, hmac-sha512, hmac-sha224, hmac-sha1 or hmac-md5
    #[arg(long, default_value_t)]
    algorithm: Algorithm,
}

pub(crate) fn run(Args { name, algorithm }: Args) -> anyhow::Result<()> {
    if algorithm == Algorithm::Md5 {
        terminal::note(
            "warning: hmac-md5 is weak (RFC 8945 §6); use it only for a client that has nothing else",
        );
    }
    let secret = random_bytes(algorithm.mac_len())?;
    let name = name.to_string();
    let name = name.strip_suffix('.').filter(|name| !name.is_empty()).unwrap_or(&name);
    let mut key = Table::new();
    key["algorithm"] = value(algorithm.to_string());
    key["secret"] = value(BASE64.encode(&secret));
    print_table("key", name, key)
}

pub(super) fn random_bytes(len: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    (SystemRandom::new().fill(&mut bytes))
        .map_err(|_| anyhow::anyhow!("the system gives no random bytes"))?;
    Ok(bytes)
}

/// Prints `[kind.name]`.
pub(super) fn print_table(kind: &str, name: &str, table: Table) -> anyhow::Result<()> {
    let mut parent = Table::from_iter([(name, table)]);
    parent.set_implicit(true);
    let document = DocumentMut::from(Table::from_iter([(kind, parent)]));
    terminal::print(|out| write!(out, "{document}"))
}
