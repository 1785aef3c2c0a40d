//! Finds the zone as the other signer serves it: in the usual files, or by asking.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use diagnostic::Diagnostic;
use dnssec::Time;
use load::{SignedZone, file_name_of, with_ending};
use transfer::{Exchange, Request};
use wire::{Header, Name, Rtype};

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// A type that no apex has (RFC 1035 §3.3.10), so that the answer is a denial.
const NULL: Rtype = Rtype(10);

/// The signed zone with the highest serial at or beside `file`, and under its usual names in
/// `folders`. `warnings` gets those that cannot be read.
pub fn find_signed_zone(
    zone: &Name,
    file: Option<PathBuf>,
    folders: &[PathBuf],
    warnings: &mut Vec<Diagnostic>,
) -> Option<(PathBuf, SignedZone)> {
    let name = file_name_of(zone);
    let names = [format!("{name}.zone"), format!("db.{name}"), format!("{name}.db"), name];
    let usual = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    let (mut tried, mut found) = (Vec::new(), None::<(PathBuf, SignedZone)>);
    for path in file.into_iter().chain(usual).flat_map(|it| [with_ending(&it, ".signed"), it]) {
        let Some(real) = real_file(&path).filter(|real| !tried.contains(real)) else { continue };
        let serial = |zone: &SignedZone| zone.previous_signer().serial;
        match SignedZone::read(&path, zone) {
            Ok(it)
                if it.is_signed() && Some(serial(&it)) > found.as_ref().map(|it| serial(&it.1)) =>
            {
                found = Some((real.clone(), it));
            }
            Ok(_) => {}
            Err(error) => {
                warnings.push(Diagnostic::warning(format!("passed over {}", error.one_line()), ""))
            }
        }
        tried.push(real);
    }
    found
}

fn real_file(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok().filter(|path| path.is_file())
}

/// Asks over TCP for the SOA, the keys, the NSEC3 parameters and a denial.
pub fn ask_server(server: SocketAddr, zone: &Name, now: Time) -> Result<SignedZone, Diagnostic> {
    let (mut served, end) = (SignedZone::new(zone, now), Instant::now() + TIME_LIMIT);
    let mut ask = |rtype: Rtype| {
        let (mut exchange, query) = Exchange::start(zone, Request::Signed(rtype), rtype.0, None, 0);
        let mut stream = TcpStream::connect_timeout(&server, time_left(end)?)?;
        stream.write_all(&[&(query.len() as u16).to_be_bytes(), &*query].concat())?;
        let len = receive(&mut stream, 2, end)?;
        let reply = receive(&mut stream, u16::from_be_bytes([len[0], len[1]]).into(), end)?;
        let message = exchange.accept(&reply, 0).map_err(io::Error::other)?;
        if !message.header.has(Header::AA) {
            return Err(io::Error::other("its answer is not authoritative"));
        }
        let mut records = message.records();
        while let Some(entry) = records.read().map_err(io::Error::other)? {
            served.add(entry.record);
        }
        Ok(())
    };
    let failed = |why: String| {
        let advice = "give an authoritative server of the signed zone, or use --signed or --serial";
        Diagnostic::error(format!("cannot ask {server} for `{zone}`: {why}"), advice)
    };
    let types = [Rtype::DNSKEY, Rtype::NSEC3PARAM, NULL, Rtype::NS, Rtype::SOA];
    types.into_iter().try_for_each(&mut ask).map_err(|error| failed(error.to_string()))?;
    served.is_signed().then_some(served).ok_or_else(|| failed("it serves no signed SOA".into()))
}

fn receive(stream: &mut TcpStream, len: usize, end: Instant) -> io::Result<Vec<u8>> {
    let (mut bytes, mut filled) = (vec![0; len], 0);
    while filled < len {
        stream.set_read_timeout(Some(time_left(end)?))?;
        match stream.read(&mut bytes[filled..]) {
            Ok(0) => return Err(io::Error::other("it has closed the connection")),
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
    Ok(bytes)
}

fn time_left(end: Instant) -> io::Result<Duration> {
    let left = end.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
    left.ok_or_else(|| io::Error::other("it has not answered within 10 s"))
}
