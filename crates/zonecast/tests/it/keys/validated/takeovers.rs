//! Another signer takes the place of the first.

use std::fs;

use testkit::Software::{Knot, Nsd};
use testkit::{Daemon, ResponseCode, Scratch, wait_until};

use super::site::{Layout, RECORDS, Served, Site};
use super::{TTL, side_by_side};
use crate::keys::{ctl, logged, write_zone};
use crate::signing::ZONE;

const KNOT: Layout = Layout { secondary: Knot, has_tsig: true, has_ds_command: false };
const NSD: Layout = Layout { secondary: Nsd, has_tsig: false, has_ds_command: true };
const SPLIT: &str = "keys = 'split'";

#[test]
#[ignore = "needs Knot, NSD, Unbound and root"]
fn no_takeover_lets_a_validating_resolver_fail() {
    side_by_side(&[
        ("backup", backup_from_before_a_rollover),
        ("standby, with a new ZSK published", || {
            promotion("zsk", |old, it| it.dnskeys != old.dnskeys)
        }),
        ("standby, with a new ZSK signing", || {
            promotion("zsk", |old, it| it.data_signers != old.data_signers)
        }),
        ("standby, with a new DS asked for", || promotion("ksk", |old, it| it.cds != old.cds)),
    ]);
}

fn copy_keys(from: &Scratch, to: &Scratch) {
    fs::create_dir_all(to.join("state/keys")).unwrap();
    for file in fs::read_dir(from.join("state/keys")).unwrap().flatten() {
        fs::copy(file.path(), to.join("state/keys").join(file.file_name())).unwrap();
    }
}

fn has_ended(before: &Served, now: &Served) -> bool {
    now.dnskeys.len() == 2 && now.dnskeys != before.dnskeys
}

fn backup_from_before_a_rollover() {
    let (mut site, restored) = (Site::secure(KNOT, SPLIT), Scratch::new());
    site.signer.ctl(&["backup", restored.join("state").to_str().unwrap()]).success();
    let before = site.served();
    ctl(&site.signer, "rollover example.org zsk").success();
    let after = site.wait_for("the end of the rollover", |it| has_ended(&before, it));
    site.reconnect();
    site.signer.stop();

    write_zone(&restored, TTL, RECORDS);
    site.signer = Daemon::start_on(&restored, site.signer.port(), &site.config(SPLIT));
    site.outlast_caches();
    let (serial, key) = (site.secondary.client().serial(ZONE), after.data_signers.first());
    let (port, serial, key) = (site.secondary.port(), serial.unwrap(), key.unwrap());
    ctl(&site.signer, "status --check")
        .exits(1)
        .says(&format!("127.0.0.1:{port} serves serial {serial}, with key {key}"));
    assert_eq!(site.signer.ask(ZONE, "DNSKEY").rcode(), ResponseCode::ServFail);

    copy_keys(&site.scratch, &restored);
    ctl(&site.signer, "approve example.org").success();
    wait_until("the secondary to follow", || site.secondary.client().serial(ZONE) > Some(serial));
    assert_eq!(site.served().dnskeys, after.dnskeys);
    site.assert_sound();
}

/// The standby is a plain secondary until the signer stops, at the step that `is_due` tells.
fn promotion(role: &str, is_due: fn(&Served, &Served) -> bool) {
    let (mut site, theirs) = (Site::secure(NSD, SPLIT), Scratch::new());
    let as_secondary =
        format!("[[zone]]\nname = '{ZONE}'\nprimaries = ['127.0.0.1:{}']", site.signer.port());
    let before = site.served();
    ctl(&site.signer, &format!("rollover {ZONE} {role}")).success();
    site.wait_for("the step", |it| is_due(&before, it));
    // A further step must not put the secondary ahead of the standby, which would then hold.
    site.transfers.cut_tcp(true);
    let standby = Daemon::start_on(&theirs, site.standby_port, &as_secondary);
    wait_until("the standby's transfer", || {
        ctl(&standby, "transfer example.org");
        standby.client().serial(ZONE) == site.signer.client().serial(ZONE)
    });
    site.signer.stop();

    copy_keys(&site.scratch, &theirs);
    theirs.write("zone", ctl(&standby, "dump example.org").success().stdout);
    site.signer = standby;
    site.set_policy(SPLIT);
    site.reconnect();
    site.wait_for("the end of the rollover", |it| has_ended(&before, it));
    assert!(logged(&theirs).iter().all(|it| it.0 != "generate"));
    site.assert_sound();
}
