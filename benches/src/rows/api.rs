//! The HTTP API, beside PowerDNS's on LMDB.

use std::ops::Range;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testkit::{Api, Scratch, free_port, loopback, powerdns_command};

use crate::harness::Harness;
use crate::load;
use crate::load::http::HttpClient;
use crate::queries::Queries;
use crate::results::median;
use crate::server::{Server, Subject};
use crate::workload::{HOSTING, TLD, TLD1M, Workload};

const CLIENTS: usize = 16;
/// The servers take turns at so many parts of the zones.
const PARTS: usize = 10;
const PATCHES_A_MEDIAN: usize = 101;
/// A busy host's traffic, which leaves the clients most of the two cores.
const QUERIES_PER_SECOND: f64 = 20_000.0;
const KILLS: usize = 5;
const CHALLENGE: &str = "_acme-challenge.";
const SPF: &str = "v=spf1 mx -all";

struct Host<'a> {
    server: Server<'a>,
    api_port: u16,
    /// Counts the PATCHes, so that each makes a change.
    patched: AtomicUsize,
}

pub(super) fn many_zones(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, HOSTING)?;
    let zones = Vec::from_iter(workload.labels.iter().map(|label| format!("{label}.example.")));
    let start = |subject| Host::start(harness, subject, harness.scratch(), "");
    let mut hosts = harness.zonecasts().map(start).collect::<Result<Vec<_>>>()?;
    match Command::new("pdns_server").arg("--version").output() {
        Ok(_) => hosts.push(start(Subject::Powerdns)?),
        Err(_) => harness.note("pdns_server is not on PATH".into()),
    }
    let mut seconds = vec![0.0; hosts.len()];
    for part in zones.chunks(zones.len().div_ceil(PARTS)) {
        for (host, seconds) in hosts.iter().zip(&mut seconds) {
            let begun = Instant::now();
            host.in_parallel(0..part.len(), Duration::MAX, |api, at| create(api, &part[at]))?;
            *seconds += begun.elapsed().as_secs_f64();
            host.server.wait_until_idle()?;
        }
    }
    for (host, seconds) in hosts.iter().zip(seconds) {
        host.server.record("api.created_per_s", zones.len() as f64 / seconds);
    }
    for _ in 0..harness.turns() {
        for host in &hosts {
            let begun = Instant::now();
            let count = host.in_parallel(0..usize::MAX, harness.seconds(3.0), |api, _| {
                host.patch(api, &zones).map(drop)
            })?;
            host.server.record("api.patches_per_s", count as f64 / begun.elapsed().as_secs_f64());
            host.server.wait_until_idle()?;
            let begun = Instant::now();
            let list = host.api().send("GET", "", "", 200)?;
            host.server.record("api.list_s", begun.elapsed().as_secs_f64());
            ensure!(
                serde_json::from_slice::<Value>(&list)?.as_array().map(Vec::len)
                    == Some(zones.len()),
                "the list lacks zones"
            );
        }
    }
    hosts.retain(|host| host.server.subject.is_zonecast());
    for host in hosts {
        let alone = start(host.server.subject)?;
        create(&mut alone.api(), &zones[0])?;
        compare_patches([(&alone, &zones[..1], "api-alone"), (&host, &zones, "api")])?;
        host.server.record("api.memory_mb", host.server.memory_megabytes());
        host.change_under_load(&Queries::hits(harness, &workload), &zones)?;
        host.kill_under_changes(&zones)?;
    }
    Ok(())
}

pub(super) fn large_zone(harness: &Harness) -> Result<()> {
    let (workload, zones) = (Workload::open(harness, TLD1M)?, [format!("{TLD}.")]);
    harness.for_each_zonecast(|subject| {
        let table = format!(
            "[[zone]]\nname = '{TLD}'\nfile = {:?}\nallow-api = true\n\
             dnssec = {{ key-dir = 'keys', denial = 'nsec3-opt-out' }}",
            workload.source()
        );
        let large = Host::start(harness, subject, harness.scratch_with_key(subject), &table)?;
        let small = Host::start(harness, subject, harness.scratch(), "")?;
        Api::new(small.api_port)
            .create(&zones[0], &json!({ "dnssec": true, "nsec3param": "1 1 0 -" }))
            .is(201);
        compare_patches([(&small, &zones, "api-signed"), (&large, &zones, "api-tld1m")])
    })
}

/// One client's PATCHes, in turns.
fn compare_patches(sides: [(&Host<'_>, &[String], &str); 2]) -> Result<()> {
    for _ in 0..sides[0].0.server.harness.turns() {
        for (host, zones, name) in sides {
            host.server.wait_until_idle()?;
            let (mut api, mut times) = (host.api(), Vec::new());
            for _ in 0..PATCHES_A_MEDIAN {
                let begun = Instant::now();
                host.patch(&mut api, zones)?;
                times.push(begun.elapsed().as_secs_f64() * 1e3);
            }
            host.server.record(format!("{name}.patch_ms"), median(&times));
        }
    }
    Ok(())
}

impl<'a> Host<'a> {
    fn start(
        harness: &'a Harness,
        subject: Subject,
        scratch: Scratch,
        tables: &str,
    ) -> Result<Self> {
        let (port, api_port) = (free_port(), free_port());
        let command = match subject {
            Subject::Powerdns => powerdns_command(&scratch, port, api_port),
            _ => {
                let server = format!(
                    "listen = ['{}']\nworkers = 1\nstate-dir = 'state'\ncontrol-socket = 'control.sock'",
                    loopback(port)
                );
                scratch.write(
                    "zonecast.toml",
                    format!("[server]\n{server}\n{}", Api::new(api_port).tables(tables)),
                );
                harness.zonecast(subject, &scratch, &["serve", "--config", "zonecast.toml"])
            }
        };
        let server = Server::spawn(harness, subject, scratch, port, command);
        Self { server, api_port, patched: AtomicUsize::new(0) }.ready()
    }

    fn ready(self) -> Result<Self> {
        self.server
            .wait("the API", || Ok(Api::new(self.api_port).try_send("GET", "/api", "").is_ok()))?;
        Ok(self)
    }

    /// With a connection of its own.
    fn api(&self) -> HttpClient {
        HttpClient::new(self.api_port)
    }

    /// Has the clients share `numbers`, until those or the time run out. Gives how many were done.
    fn in_parallel(
        &self,
        numbers: Range<usize>,
        time: Duration,
        request: impl Fn(&mut HttpClient, usize) -> Result<()> + Sync,
    ) -> Result<usize> {
        let (next, begun) = (AtomicUsize::new(numbers.start), Instant::now());
        let client = || {
            let (mut api, take) =
                (self.api(), || (begun.elapsed() < time).then(|| next.fetch_add(1, Relaxed)));
            let mut own = std::iter::from_fn(take).take_while(|number| *number < numbers.end);
            own.try_fold(0, |count, number| request(&mut api, number).map(|()| count + 1))
        };
        thread::scope(|scope| {
            let clients = [(); CLIENTS].map(|()| scope.spawn(client));
            clients.into_iter().map(|it| it.join().ok().context("a client has panicked")?).sum()
        })
    }

    /// Replaces a challenge in the next of `zones`. Gives its name and its text.
    fn patch(&self, api: &mut HttpClient, zones: &[String]) -> Result<(String, String)> {
        let number = self.patched.fetch_add(1, Relaxed);
        let zone = &zones[number % zones.len()];
        let set = rrset(CHALLENGE, zone, "TXT", &format!("\"{number}\""));
        api.send("PATCH", &format!("/{zone}"), &format!(r#"{{"rrsets":[{set}]}}"#), 204)?;
        Ok((format!("{CHALLENGE}{zone}"), number.to_string()))
    }

    /// Every other request makes a new zone. Gives the name and the text of a TXT record that it wrote.
    fn change(
        &self,
        api: &mut HttpClient,
        zones: &[String],
        life: usize,
        number: usize,
    ) -> Result<(String, String)> {
        let zone = format!("n{life}-{number}.example.");
        match number % 2 {
            0 => create(api, &zone).map(|()| (zone, SPF.into())),
            _ => self.patch(api, zones),
        }
    }

    fn change_under_load(&self, queries: &Queries, zones: &[String]) -> Result<()> {
        let time = self.server.harness.seconds(10.0);
        let change = || {
            self.in_parallel(0..usize::MAX, time, |api, at| {
                self.change(api, zones, 0, at).map(drop)
            })
        };
        let (stats, count) = load::during(&self.server, queries, QUERIES_PER_SECOND, change)?;
        self.server.record("api.lost_queries", stats.lost() as f64);
        self.server.record("api.changes_under_load_per_s", stats.per_second(count));
        Ok(())
    }

    fn kill_under_changes(mut self, zones: &[String]) -> Result<()> {
        let (mut checked, mut lost) = (0, 0);
        for life in 1..=KILLS {
            let (acknowledged, received) = std::sync::mpsc::channel();
            let change = |api: &mut HttpClient, at| {
                Ok(acknowledged.send(self.change(api, zones, life, at)?)?)
            };
            thread::scope(|scope| {
                // Fewer than there are zones, so that no PATCH replaces another.
                let clients =
                    scope.spawn(|| self.in_parallel(0..zones.len(), Duration::MAX, change));
                thread::sleep(self.server.harness.seconds(1.0));
                self.server.process.kill();
                _ = clients.join();
            });
            self = Self { server: self.server.relaunch(), ..self }.ready()?;
            for (name, text) in received.try_iter() {
                checked += 1;
                lost += usize::from(self.server.client().ask(&name, "TXT").data() != [text]);
            }
        }
        ensure!(checked > 0, "no change was acknowledged");
        self.server.record("api.lost_changes", lost as f64);
        self.server.record("api.checked_changes", f64::from(checked));
        Ok(())
    }
}

/// With the ten records of a zone of the hosting workload.
fn create(api: &mut HttpClient, zone: &str) -> Result<()> {
    let sets = [
        rrset("", zone, "A", "192.0.2.1"),
        rrset("", zone, "AAAA", "2001:db8::1"),
        rrset("", zone, "MX", &format!("10 mail.{zone}")),
        rrset("", zone, "TXT", &format!("\"{SPF}\"")),
        rrset("www.", zone, "CNAME", zone),
        rrset("mail.", zone, "A", "198.51.100.1"),
        rrset("_dmarc.", zone, "TXT", "\"v=DMARC1; p=reject\""),
    ];
    let (servers, sets) = (r#"["ns1.host.example.","ns2.host.example."]"#, sets.join(","));
    let body =
        format!(r#"{{"name":"{zone}","kind":"Native","nameservers":{servers},"rrsets":[{sets}]}}"#);
    api.send("POST", "", &body, 201).map(drop)
}

fn rrset(host: &str, zone: &str, rtype: &str, content: &str) -> String {
    let records = format!(r#"[{{"content":{content:?},"disabled":false}}]"#);
    format!(
        r#"{{"name":"{host}{zone}","type":"{rtype}","ttl":300,"changetype":"REPLACE","records":{records}}}"#
    )
}
