//! What the fuzz targets share.

pub mod seed;

use std::cell::RefCell;
use std::io;
use std::sync::LazyLock;

use answer::{
    Client, CookieSecrets, Outcome, Responder, ServedZone, Settings, ServedZones, Transport,
};
use image::ZoneImage;
use snapshot::ZoneVersion;
use wire::tsig::{Algorithm, Key};
use wire::{Message, Name, Query};
use zone::{Zone, ZoneRead};

const NSEC_ZONE: &str = include_str!("../samples/example.com.zone");

/// One plain zone, one with NSEC3 and one with NSEC.
pub static ZONES: LazyLock<[Zone; 3]> = LazyLock::new(|| {
    [
        zonefile::zone("example.org", include_str!("../../../zones/example.org.zone")),
        zonefile::zone("example.net", include_str!("../../../zones/example.net.zone")),
        zonefile::zone("example.com", NSEC_ZONE),
    ]
});

pub static KEY: LazyLock<Key> =
    LazyLock::new(|| Key::new(Name::ROOT.into(), Algorithm::Sha256, b"secret"));

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    nsid: Some(b"nsid".into()),
    identity: Some("identity".into()),
    version: Some("version".into()),
    cookies: Some(CookieSecrets { active: [1; 16], accepted: vec![[2; 16]] }),
    report_channel: Some("agent.example".parse().unwrap()),
    adds_addresses: true,
    ..Settings::default()
});

thread_local! {
    /// Kept between inputs, as a worker keeps them.
    static WORKER: RefCell<(Responder, Vec<u8>)> =
        RefCell::new((Responder::default(), vec![0; 65535]));
}

pub fn compile(zone: &Zone) -> ZoneImage {
    ZoneImage::compile(zone).expect("a small zone compiles")
}

pub fn snapshot(images: impl IntoIterator<Item = ZoneImage>) -> ServedZones {
    images.into_iter().map(|image| ServedZone::from(ZoneVersion::from(image))).collect()
}

/// The replies to `query` over UDP and TCP, where there are any.
pub fn replies(zones: &ServedZones, query: &[u8]) -> Vec<Vec<u8>> {
    let Some(query) = Query::parse(query) else { return Vec::new() };
    let reply = |transport| {
        let client = Client::new([127, 0, 0, 1].into(), transport, 0);
        WORKER.with_borrow_mut(|(responder, out)| {
            match responder.respond(&SETTINGS, zones, &query, &client, out) {
                Outcome::Reply(reply) => Some(out[..reply.len].to_vec()),
                Outcome::HandOff => None,
            }
        })
    };
    [Transport::Udp, Transport::Tcp].into_iter().filter_map(reply).collect()
}

/// Whether every record of `message` can be read.
pub fn is_well_formed(message: &[u8]) -> bool {
    let Ok(message) = Message::parse(message) else { return false };
    let mut records = message.records();
    loop {
        match records.read() {
            Ok(Some(_)) => {}
            end => return end.is_ok(),
        }
    }
}

/// Takes `input` as edits of three bytes: where, and what to put there. From nothing, a fuzzer
/// would never find its way into a stored format.
pub fn damage(bytes: &mut [u8], input: &[u8]) {
    for &[high, low, byte] in input.as_chunks().0 {
        let at = usize::from(u16::from_be_bytes([high, low]));
        bytes[at % bytes.len()] = byte;
    }
}

pub fn read_all(zone: &impl ZoneRead) {
    zonefile::write_zone(zone, io::sink()).expect("a sink takes everything");
}

/// Gives `input` to an importer as a file. Whatever it accepts must become TOML.
pub fn import_config(input: &[u8], import: fn(&std::path::Path) -> Option<import::Imported>) {
    // The fuzzer is to read its own input, and not the machine's files.
    if input.windows(7).any(|text| text.eq_ignore_ascii_case(b"include")) {
        return;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    if let Some(imported) = import(file.path()) {
        imported.toml.parse::<toml::Table>().expect("the result is TOML");
    }
}
