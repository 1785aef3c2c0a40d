//! Bounds the replaced images that slow transfers keep in memory and on disk.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use snapshot::ZoneVersion;
use tokio::sync::watch;
use wire::NameBuf;
use zone::ZoneRead;

/// The transfers of a zone may hold so many of its images. A further one ends those of the oldest.
const MAX_IMAGES: usize = 4;
/// `max-transfers-out` is bound enough for smaller ones.
const MIN_IMAGE_LEN: usize = 1 << 20;

/// The oldest first.
#[derive(Default)]
pub(super) struct ImagesInTransfer(Mutex<Vec<Listed>>);

struct Listed {
    zone: NameBuf,
    /// It tells the image from others for as long as that is held.
    address: usize,
    holders: Weak<watch::Receiver<()>>,
    /// Its drop tells the holders to end.
    _sender: watch::Sender<()>,
}

pub(super) struct HeldImage(Option<Arc<watch::Receiver<()>>>);

impl ImagesInTransfer {
    pub(super) fn hold(&self, version: &ZoneVersion) -> HeldImage {
        let (zone, image) = (version.apex(), version.image().as_bytes());
        if image.len() < MIN_IMAGE_LEN {
            return HeldImage(None);
        }
        let (mut all, address) = (self.0.lock(), image.as_ptr().addr());
        all.retain(|listed| listed.holders.strong_count() > 0);
        let held = all.iter().find(|it| it.address == address).and_then(|it| it.holders.upgrade());
        HeldImage(held.or_else(|| {
            let (_sender, holders) = watch::channel(());
            let holders = Arc::new(holders);
            all.push(Listed {
                zone: zone.into(),
                address,
                holders: Arc::downgrade(&holders),
                _sender,
            });
            let ours = || (0..all.len()).filter(|&at| *all[at].zone == *zone);
            ours().nth_back(MAX_IMAGES).map(|oldest| all.remove(oldest));
            Some(holders)
        }))
    }
}

impl HeldImage {
    /// Returns once the transfer must end.
    pub(super) async fn outdated(&self) {
        match self.0.as_deref() {
            Some(receiver) => _ = receiver.clone().changed().await,
            None => std::future::pending().await,
        }
    }
}
