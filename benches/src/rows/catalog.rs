//! A secondary of very many zones, which it learns from a catalog (RFC 9432).

use std::fs;

use anyhow::Result;
use testkit::Setup;

use crate::harness::Harness;
use crate::server::{Server, Subject};
use crate::workload::{HOSTING, Workload};

const CATALOG: &str = "catalog.invalid";

pub(super) fn fill_and_restart(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, HOSTING)?;
    let apexes = workload.apexes();
    let primaries = harness.zonecasts().map(|subject| start_primary(harness, subject, &workload));
    let primaries = primaries.collect::<Result<Vec<_>>>()?;
    let fill = |subject| {
        let primary =
            primaries.iter().find(|primary| primary.subject == subject).unwrap_or(&primaries[0]);
        let server = Server::launch(
            harness,
            subject,
            harness.scratch(),
            &consumer(harness, subject, primary.address.port()),
        );
        server.record("catalog.fill_s", server.seconds_to_serve(&apexes)?);
        if subject == Subject::Nsd {
            // It keeps transferred zones in memory until it is told to write them.
            server.scratch.run("nsd-control", &["-c", "peer.conf", "write"]).success();
            server.wait("its zone files", || {
                Ok(fs::read_dir(server.scratch.path())?.count() > apexes.len())
            })?;
        }
        server.wait_until_idle()?;
        server.stop()?;
        Ok(server)
    };
    let mut filled = Vec::new();
    for _ in 0..harness.options.starts {
        filled = harness
            .subjects()
            .filter_map(|subject| harness.attempt(subject, || fill(subject)))
            .collect();
    }

    // With the primary gone, every zone has to come from the secondary's own disk.
    drop(primaries);
    for mut server in filled {
        harness.attempt(server.subject, || {
            for _ in 0..harness.options.starts {
                server = server.relaunch();
                server.record("catalog.restart_s", server.seconds_to_serve(&apexes)?);
                server.process.kill();
            }
            Ok(())
        });
    }
    Ok(())
}

/// zonecast serves the members and, as a plain zone, the catalog. The peers use it too, and
/// the baseline has a primary of its own version.
pub(super) fn start_primary<'a>(
    harness: &'a Harness,
    subject: Subject,
    workload: &Workload,
) -> Result<Server<'a>> {
    let scratch = harness.scratch();
    let mut text =
        format!("$ORIGIN {CATALOG}.\n$TTL 0\n@ SOA invalid. invalid. 1 3600 600 2419200 0\n");
    text += "@ NS invalid.\nversion TXT \"2\"\n";
    for label in &workload.labels {
        text += &format!("{label}.zones PTR {label}.example.\n");
    }
    scratch.write("catalog.zone", text);
    let sections =
        format!("[[zone]]\nname = '{CATALOG}'\nfile = 'catalog.zone'\npattern = 'common'\n");
    Server::start(
        harness,
        subject,
        scratch,
        &Setup { sections, ..subject.primary(harness, workload) },
    )
}

pub(super) fn consumer(harness: &Harness, subject: Subject, primary: u16) -> Setup {
    let mut setup = Setup {
        zones: vec![(CATALOG.into(), "catalog.zone".into())],
        primary: Some(primary),
        ..subject.setup(harness)
    };
    match subject {
        Subject::Nsd => {
            setup.server_lines += "xfrd-tcp-max: 32\n";
            setup.sections += &format!(
                "pattern:\nname: member\nzonefile: \"%s.zone\"\nrequest-xfr: 127.0.0.1@{primary} NOKEY\n"
            );
            setup.zone_lines += "catalog: consumer\ncatalog-member-pattern: member\n";
        }
        Subject::Knot => {
            setup.server_lines += "remote-pool-limit: 32\n";
            setup.sections += &format!(
                "template:\n  - id: member\n    storage: members\n    master: port{primary}\n"
            );
            setup.zone_lines += "catalog-role: interpret\ncatalog-template: member\n";
        }
        Subject::Bind => {
            setup.server_lines += &format!(
                "serial-query-rate 100000; transfers-in 32; transfers-per-ns 32; catalog-zones {{ zone \"{CATALOG}\" \
                 default-primaries {{ 127.0.0.1 port {primary}; }} min-update-interval 0; }};"
            );
        }
        Subject::Zonecast | Subject::Baseline | Subject::Powerdns | Subject::Floor => {
            setup.zone_lines += "catalog = { role = 'consumer', pattern = 'common' }\n";
        }
    }
    setup
}
