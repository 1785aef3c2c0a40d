//! The worked examples of the RFCs. Each module takes its zones and answers from the RFC it names.
//!
//! The RFCs print optional records beside an answer: the apex's NS set, and the addresses of names
//! in the answer. A minimal response leaves those out, so they are not expected here.

mod rfc1034;
mod rfc4035;
mod rfc4592;
mod rfc5155;
mod rfc9460;

use testkit::{Client, Daemon, ResponseCode, Scratch};

/// Serves each `(origin, text, more config)`.
fn serve(zones: &[(&str, &str, &str)]) -> Daemon {
    let scratch = Scratch::new();
    let mut config = String::new();
    for (index, (origin, text, keys)) in zones.iter().enumerate() {
        scratch.write(index.to_string(), format!("$ORIGIN {origin}\n{text}\n"));
        config += &format!("[[zone]]\nname = '{origin}'\nfile = '{index}'\n{keys}\n");
    }
    let daemon = Daemon::start(&scratch, &config);
    daemon.ctl(&["status", "--check"]).success();
    daemon
}

/// A response. Its records are `OWNER TYPE DATA`, and DS, NSEC, NSEC3 and SOA have no data.
#[derive(Debug, PartialEq)]
struct Sections {
    rcode: ResponseCode,
    is_authoritative: bool,
    answer: Vec<String>,
    authority: Vec<String>,
    additional: Vec<String>,
}

fn answer(records: &[&str]) -> Sections {
    Sections { answer: sorted(records), ..no_data(&[]) }
}

fn no_data(authority: &[&str]) -> Sections {
    Sections {
        rcode: ResponseCode::NoError,
        is_authoritative: true,
        answer: Vec::new(),
        authority: sorted(authority),
        additional: Vec::new(),
    }
}

fn name_error(authority: &[&str]) -> Sections {
    Sections { rcode: ResponseCode::NXDomain, ..no_data(authority) }
}

fn referral(authority: &[&str], glue: &[&str]) -> Sections {
    Sections { is_authoritative: false, additional: sorted(glue), ..no_data(authority) }
}

impl Sections {
    fn with_authority(self, authority: &[&str]) -> Self {
        Self { authority: sorted(authority), ..self }
    }

    /// Adds an RRSIG to each set but a delegation's NS set and glue (RFC 4035 §2.2).
    fn signed(mut self) -> Self {
        for section in [&mut self.answer, &mut self.authority] {
            let sets = section.iter().map(|record| record.split(' ').collect::<Vec<_>>());
            let signatures: Vec<_> = sets
                .filter(|words| words[1] != "ns")
                .map(|words| format!("{} rrsig {}", words[0], words[1]))
                .collect();
            section.extend(signatures);
            section.sort();
            section.dedup();
        }
        self
    }
}

/// `question` is `NAME TYPE`.
fn ask(client: Client, question: &str) -> Sections {
    let (name, rtype) = question.split_once(' ').unwrap();
    let response = client.ask(name, rtype);
    let shorten = |line: &String| {
        let mut words: Vec<_> = line.split(' ').collect();
        words.remove(1);
        if ["DS", "NSEC", "NSEC3", "SOA"].contains(&words[1]) {
            words.truncate(2);
        }
        words.join(" ")
    };
    let section = |lines: Vec<String>| sorted(&lines.iter().map(shorten).collect::<Vec<_>>());
    Sections {
        rcode: response.rcode(),
        is_authoritative: response.is_authoritative(),
        answer: section(response.answer()),
        authority: section(response.authority()),
        additional: section(response.additional()),
    }
}

/// The zone's records of one type, as `OWNER DATA`.
fn records_of_type(daemon: &Daemon, zone: &str, rtype: &str) -> Vec<String> {
    let dump = daemon.ctl(&["dump", zone]).success().stdout;
    let records = dump.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let records = records.filter(|words| words.get(3) == Some(&rtype));
    sorted(
        &records.map(|words| format!("{} {}", words[0], words[4..].join(" "))).collect::<Vec<_>>(),
    )
}

fn sorted(records: &[impl AsRef<str>]) -> Vec<String> {
    let mut records: Vec<_> = records.iter().map(|record| record.as_ref().to_lowercase()).collect();
    records.sort();
    records
}
