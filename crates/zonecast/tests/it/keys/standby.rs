//! A signer that starts from a backup, or as a standby, while the secondaries are ahead of it.

use std::fs;

use testkit::{Daemon, ResponseCode, Scratch, free_port, wait_until};

use super::{QUICK, config, ctl, only, published, signers, write_zone};
use crate::signing::ZONE;

/// A signer and a standby, which share a secondary.
struct Sites {
    scratch: [Scratch; 3],
    config: String,
    standby_port: u16,
    signer: Daemon,
    secondary: Daemon,
}

impl Sites {
    fn start() -> Self {
        let (scratch, [signer, standby_port, secondary]) =
            ([(); 3].map(|()| Scratch::new()), [(); 3].map(|()| free_port()));
        let config = config(&format!(
            "notify = ['127.0.0.1:{secondary}']\ndnssec = {{ policy = 'p' }}\n[policy.p]\n{QUICK}keys = 'split'"
        ));
        scratch[..2].iter().for_each(|it| write_zone(it, 1, ""));
        let primaries = format!(
            "[[zone]]\nname = '{ZONE}'\nprimaries = ['127.0.0.1:{signer}', '127.0.0.1:{standby_port}']"
        );
        let signer = Daemon::start_on(&scratch[0], signer, &config);
        let secondary = Daemon::start_on(&scratch[2], secondary, &primaries);
        Self { scratch, config, standby_port, signer, secondary }
    }

    /// Rolls the ZSK, and stops the signer. Gives the keys and the serial that the secondary has.
    fn roll_and_stop(&self) -> (Vec<u64>, u32) {
        let old = only(signers(&self.signer, "A"));
        ctl(&self.signer, "rollover example.org zsk").success();
        wait_until("the rollover", || !published(&self.signer).contains(&old));
        let serial = self.signer.client().serial(ZONE).unwrap();
        self.secondary.client().wait_for_serial(ZONE, serial);
        let keys = Vec::from_iter(published(&self.signer));
        self.signer.stop();
        (keys, serial)
    }

    fn start_standby(&self) -> Daemon {
        Daemon::start_on(&self.scratch[1], self.standby_port, &self.config)
    }

    fn copy_keys(&self) {
        fs::create_dir_all(self.scratch[1].join("state/keys")).unwrap();
        for file in fs::read_dir(self.scratch[0].join("state/keys")).unwrap().flatten() {
            fs::copy(file.path(), self.scratch[1].join("state/keys").join(file.file_name()))
                .unwrap();
        }
    }

    fn assert_taken_over(&self, standby: &Daemon, keys: &[u64], serial: u32) {
        ctl(standby, "approve example.org").success();
        wait_until("the secondary follows", || self.secondary.client().serial(ZONE) > Some(serial));
        assert_eq!(Vec::from_iter(published(standby)), keys);
        ctl(standby, "status --check").success();
        assert!(!ctl(standby, "zonestatus").stdout.contains("set-serial"));
    }
}

#[test]
fn a_backup_from_before_a_rollover_answers_nothing_until_it_has_the_keys() {
    let sites = Sites::start();
    sites.signer.ctl(&["backup", sites.scratch[1].join("state").to_str().unwrap()]).success();
    let (keys, serial) = sites.roll_and_stop();
    let restored = sites.start_standby();
    wait_until("the hold", || restored.ask(ZONE, "DNSKEY").rcode() == ResponseCode::ServFail);
    ctl(&restored, "status --check").exits(1).says(&format!("serves serial {serial}, with key"));
    ctl(&restored, "approve example.org").exits(1).says("which signs what the other servers have");
    sites.copy_keys();
    sites.assert_taken_over(&restored, &keys, serial);
}

#[test]
fn a_standby_with_the_keys_answers_but_changes_nothing_until_it_is_approved() {
    let sites = Sites::start();
    let (keys, serial) = sites.roll_and_stop();
    sites.copy_keys();
    let standby = sites.start_standby();
    wait_until("the hold", || ctl(&standby, "status --check").code == Some(1));
    assert_eq!(standby.client().serial(ZONE), Some(1));
    assert_eq!(standby.client().axfr(ZONE), Err(ResponseCode::Refused));
    ctl(&standby, "rollover example.org zsk").exits(1).says("no other signer runs");
    sites.assert_taken_over(&standby, &keys, serial);
}

#[test]
fn a_standby_without_keys_never_serves_those_that_it_makes() {
    let sites = Sites::start();
    let (keys, serial) = sites.roll_and_stop();
    let standby = sites.start_standby();
    wait_until("the hold", || standby.ask(ZONE, "DNSKEY").rcode() == ResponseCode::ServFail);
    sites.copy_keys();
    sites.assert_taken_over(&standby, &keys, serial);
}
