//! A secondary of very many zones, which it learns from a catalog (RFC 9432).

use std::fs;

use anyhow::Result;
use testkit::Setup;

use crate::lab::Lab;
use crate::server::{Contender, Server};
use crate::workload::{HOSTING, Workload};

const CATALOG: &str = "catalog.invalid";

pub(super) fn fill_and_restart(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, HOSTING)?;
    let apexes = workload.apexes();
    let primary = start_primary(lab, &workload)?;
    let fill = |who| {
        let server =
            Server::launch(lab, who, lab.scratch(), &consumer(lab, who, primary.address.port()));
        server.record("catalog.fill_s", server.seconds_to_serve(&apexes)?);
        if who == Contender::Nsd {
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
    for _ in 0..lab.options.starts {
        filled = lab.contenders().filter_map(|who| lab.attempt(who, || fill(who))).collect();
    }

    // With the primary gone, every zone has to come from the secondary's own disk.
    drop(primary);
    for mut server in filled {
        lab.attempt(server.who, || {
            for _ in 0..lab.options.starts {
                server = server.relaunch();
                server.record("catalog.restart_s", server.seconds_to_serve(&apexes)?);
                server.process.kill();
            }
            Ok(())
        });
    }
    Ok(())
}

/// zonecast serves the members and, as a plain zone, the catalog: the same primary for everyone.
fn start_primary<'a>(lab: &'a Lab, workload: &Workload) -> Result<Server<'a>> {
    let scratch = lab.scratch();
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
        lab,
        Contender::Zonecast,
        scratch,
        &Setup { sections, ..Contender::Zonecast.primary(lab, workload) },
    )
}

fn consumer(lab: &Lab, who: Contender, primary: u16) -> Setup {
    let mut setup = Setup {
        zones: vec![(CATALOG.into(), "catalog.zone".into())],
        primary: Some(primary),
        ..who.setup(lab)
    };
    match who {
        Contender::Nsd => {
            setup.server_lines += "xfrd-tcp-max: 32\n";
            setup.sections += &format!(
                "pattern:\nname: member\nzonefile: \"%s.zone\"\nrequest-xfr: 127.0.0.1@{primary} NOKEY\n"
            );
            setup.zone_lines += "catalog: consumer\ncatalog-member-pattern: member\n";
        }
        Contender::Knot => {
            setup.server_lines += "remote-pool-limit: 32\n";
            setup.sections += &format!(
                "template:\n  - id: member\n    storage: members\n    master: port{primary}\n"
            );
            setup.zone_lines += "catalog-role: interpret\ncatalog-template: member\n";
        }
        Contender::Bind => {
            setup.server_lines += &format!(
                "serial-query-rate 100000; transfers-in 32; transfers-per-ns 32; catalog-zones {{ zone \"{CATALOG}\" \
                 default-primaries {{ 127.0.0.1 port {primary}; }} min-update-interval 0; }};"
            );
        }
        Contender::Zonecast | Contender::Floor => {
            setup.zone_lines += "catalog = { role = 'consumer', pattern = 'common' }\n";
        }
    }
    setup
}
