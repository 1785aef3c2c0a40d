//! The transports and options beyond UDP, TCP and TLS 1.3, each also against another's program.

mod dnstap;
mod options;
mod proxy;
mod quic;
mod updates;

use testkit::{Daemon, Output, Scratch, tsig_table, zone_text};

const ZONE: &str = "example.org";

/// `keys` are more of the zone's, and then any further tables.
fn config(keys: &str) -> String {
    format!("{}[[zone]]\nname = '{ZONE}'\nfile = 'zone'\n{keys}\n", tsig_table())
}

fn start(scratch: &Scratch, records: &str, keys: &str) -> Daemon {
    scratch.write("zone", zone_text(ZONE, 1, &format!("www A 192.0.2.1\n{records}")));
    Daemon::start(scratch, &config(keys))
}

/// Runs `dig` or `kdig` against our own server on `port`.
fn dig(scratch: &Scratch, program: &str, port: u16, arguments: &str) -> Output {
    let arguments = format!("@127.0.0.1 -p {port} +retry=0 {arguments}");
    scratch.run(program, &Vec::from_iter(arguments.split(' ')))
}

fn query(name: &str, rtype: wire::Rtype) -> Vec<u8> {
    crate::transfers::scripted::request(wire::Opcode::QUERY, name, rtype, &[])
}

/// `message` with an OPT record that has these options.
fn with_options(mut message: Vec<u8>, options: &[(u16, &[u8])]) -> Vec<u8> {
    let option = |(code, value): &(u16, &[u8])| {
        [&code.to_be_bytes(), &(value.len() as u16).to_be_bytes(), *value].concat()
    };
    let options = Vec::from_iter(options.iter().flat_map(option));
    message[11] += 1;
    [&message[..], b"\0\0\x29\x04\xd0\0\0\0\0", &(options.len() as u16).to_be_bytes(), &options]
        .concat()
}
