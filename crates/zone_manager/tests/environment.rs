//! What only a stand-in for the disk or the keys can bring about.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use config::Config;
use dnssec::{Key, KeySpec, NewKey, Role, Time, Timing};
use store::simulated::SimulatedDisk;
use store::{Disk, Edit, Store, Tuning};
use testkit::{Scratch, zone_text};
use wire::ZoneName;
use zonecast_zone_manager::{
    ChangedFolder, Environment, KeyLocation, KeyStore, LoggedStep, ZoneError, ZoneManager,
    ZoneState,
};

#[derive(Default)]
struct Keys {
    panics: AtomicBool,
}

impl KeyStore for Keys {
    fn load(&self, _: &KeyLocation<'_>) -> Result<Vec<Key>, ZoneError> {
        assert!(!self.panics.load(SeqCst), "on purpose");
        Ok(vec![Key::from_ed25519_seed([1; 32], Role::Csk, Timing::active_from(Time(0)))])
    }

    fn generate(
        &self,
        _: &KeyLocation<'_>,
        _: KeySpec<'_>,
        _: &[u16],
    ) -> Result<NewKey, ZoneError> {
        unreachable!("there is a key")
    }

    fn store(&self, _: &Path, _: &[&NewKey]) -> Result<(), ZoneError> {
        unreachable!("there is a key")
    }

    fn set_timing(&self, _: &KeyLocation<'_>, _: &Key, _: Timing) -> Result<(), ZoneError> {
        unreachable!("there is no policy")
    }

    fn retire_all(&self, _: &KeyLocation<'_>) -> Result<Vec<std::path::PathBuf>, ZoneError> {
        unreachable!("there is no API")
    }

    fn retire_state_file(&self, _: &KeyLocation<'_>, _: &Key) -> Result<(), ZoneError> {
        unreachable!("there is no policy")
    }

    fn append_to_log(&self, _: &Path, _: &[LoggedStep]) -> Result<(), ZoneError> {
        Ok(())
    }

    fn sync_log(&self) -> Result<(), ZoneError> {
        Ok(())
    }

    fn token_threads(
        &self,
        _: &KeyLocation<'_>,
    ) -> Result<Option<Arc<rayon::ThreadPool>>, ZoneError> {
        Ok(None)
    }

    fn changed_folders(&self, _: bool) -> Vec<ChangedFolder> {
        Vec::new()
    }
}

fn apex() -> ZoneName {
    "example.org".parse().unwrap()
}

fn store(disk: &SimulatedDisk) -> Store {
    Store::open(Arc::new(disk.clone()), Tuning::default()).unwrap().0
}

fn open(
    scratch: &Scratch,
    disk: &SimulatedDisk,
    keys: Arc<Keys>,
) -> Result<Arc<ZoneManager>, ZoneError> {
    let file = scratch.write("zone", zone_text("example.org", 1, ""));
    let text = format!(
        "[server]\nlisten = ['192.0.2.1']\n[[zone]]\nname = 'example.org'\nfile = {file:?}\ndnssec = {{}}"
    );
    let config = Config::from_text(Path::new("/zonecast.toml"), &text).unwrap();
    ZoneManager::open(
        Arc::new(config),
        store(disk),
        Environment { keys, ..Environment::system(Instant::now()) },
    )
}

#[test]
fn a_panic_shows_in_its_zones_state_and_the_zone_recovers() {
    let (scratch, keys) = (Scratch::new(), Arc::<Keys>::default());
    let manager = open(&scratch, &SimulatedDisk::default(), keys.clone()).unwrap();
    scratch.write("zone", zone_text("example.org", 2, "www TXT new"));
    keys.panics.store(true, SeqCst);
    assert!(!manager.reload(&[], false).is_ok());
    assert!(manager.zone_status(&apex()).unwrap().problem.unwrap().contains("internal error"));
    keys.panics.store(false, SeqCst);
    assert!(manager.reload(&[], false).is_ok());
    let status = manager.zone_status(&apex()).unwrap();
    assert_eq!((status.state, status.serial.unwrap().0), (ZoneState::Ok, 2));
}

#[test]
fn metadata_that_cannot_be_decoded_stops_the_start_and_stays_as_it_is() {
    let (disk, other) = (SimulatedDisk::default(), "other.test".parse::<ZoneName>().unwrap());
    store(&disk).commit(vec![Edit::new(&other).metadata(vec![1, 99])]).unwrap();
    let files = disk.list("").unwrap();
    let error = open(&Scratch::new(), &disk, Arc::default()).err().unwrap();
    assert!(error.to_string().contains("`other.test.` cannot be decoded"), "{error}");
    assert_eq!(disk.list("").unwrap(), files);
}

#[test]
fn a_server_that_cannot_take_its_state_folder_back_is_unfit() {
    let disk = SimulatedDisk::default();
    let manager = open(&Scratch::new(), &disk, Arc::default()).unwrap();
    manager.release_store();
    let successor = store(&disk);
    manager.reacquire_store();
    assert!(manager.health().server_problems[0].contains("no zone can change"));
    drop(successor);
    manager.reacquire_store();
    assert_eq!(manager.health().server_problems, [""; 0]);
}
