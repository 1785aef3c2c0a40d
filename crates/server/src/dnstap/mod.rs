//! Logs queries and their replies as dnstap. Only one thread of its own ever waits for the sink.

mod message;
mod sink;

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};
use std::{io, mem};

use arc_swap::ArcSwap;
use config::DnstapSink;
use parking_lot::{Condvar, Mutex};

use self::message::Frame;
use self::sink::Sink;
use crate::metrics::{Counters, Event};
use crate::request::Origin;
use crate::service::Service;

/// What may wait for the sink. Further frames are dropped.
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// The writer is woken for so many bytes, and otherwise looks for itself.
const WRITE_BYTES: usize = 128 << 10;
const WRITE_INTERVAL: Duration = Duration::from_millis(200);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// How long a stop waits for the last frames.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Dnstap {
    service: Arc<ArcSwap<Service>>,
    queue: Mutex<Queue>,
    has_work: Condvar,
    writer: Mutex<Option<JoinHandle<()>>>,
    problem: Mutex<Option<String>>,
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    frames: usize,
    is_closed: bool,
}

/// What each thread that answers keeps.
#[derive(Default)]
struct Encoder {
    frame: Frame,
    bytes: Vec<u8>,
    /// The queries since the last one that was logged.
    skipped: u32,
}

#[derive(Default)]
struct Writer {
    open: Option<(DnstapSink, Sink)>,
    /// Where and when the sink has failed, until it works again.
    failed: Option<(DnstapSink, Instant)>,
}

impl Dnstap {
    pub(crate) fn new(service: Arc<ArcSwap<Service>>) -> Arc<Self> {
        let (queue, has_work, writer, problem) = Default::default();
        Arc::new(Self { service, queue, has_work, writer, problem })
    }

    /// Each exchange is a query, and its reply unless none was sent.
    #[inline]
    pub(crate) fn log<'a>(
        &self,
        service: &Service,
        exchanges: impl IntoIterator<Item = (Origin, &'a [u8], Option<&'a [u8]>)>,
    ) {
        if let Some(settings) = &service.dnstap {
            self.log_sample(service, settings.sample, &mut exchanges.into_iter());
        }
    }

    #[inline(never)]
    fn log_sample<'a>(
        &self,
        service: &Service,
        sample: u32,
        exchanges: &mut dyn Iterator<Item = (Origin, &'a [u8], Option<&'a [u8]>)>,
    ) {
        thread_local!(static ENCODER: RefCell<Encoder> = RefCell::default());
        ENCODER.with_borrow_mut(|Encoder { frame, bytes, skipped }| {
            let mut frames = 0;
            bytes.clear();
            frame.begin(&service.settings, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
            for (origin, query, reply) in exchanges {
                *skipped += 1;
                if *skipped >= sample {
                    (*skipped, frames) = (0, frames + frame.write(origin, query, reply, bytes));
                }
            }
            if frames > 0 {
                self.enqueue(bytes, frames);
            }
        });
    }

    fn enqueue(&self, bytes: &[u8], frames: usize) {
        let mut queue = self.queue.lock();
        if queue.bytes.len() + bytes.len() > MAX_QUEUED_BYTES {
            return Counters::local().add(Event::DnstapDrop, frames);
        }
        queue.bytes.extend_from_slice(bytes);
        queue.frames += frames;
        if queue.bytes.len() >= WRITE_BYTES {
            self.has_work.notify_one();
        }
    }

    /// Starts the writer once the config has a sink. That is after root has been given up.
    pub(crate) fn follow_config(self: &Arc<Self>) {
        let (mut writer, dnstap) = (self.writer.lock(), self.clone());
        if writer.is_none() && self.service.load().dnstap.is_some() {
            let started =
                thread::Builder::new().name("dnstap".into()).spawn(move || dnstap.write_all());
            *writer =
                started.inspect_err(|error| tracing::error!("cannot start dnstap: {error}")).ok();
        }
    }

    /// Why frames are dropped, while the sink fails.
    pub(crate) fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    pub(crate) async fn stop(&self) {
        self.queue.lock().is_closed = true;
        self.has_work.notify_one();
        let (start, writer) = (Instant::now(), self.writer.lock().take());
        while writer.as_ref().is_some_and(|it| !it.is_finished()) && start.elapsed() < STOP_TIMEOUT
        {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    fn write_all(&self) {
        let (mut writer, mut bytes, counters) = (Writer::default(), Vec::new(), Counters::claim());
        loop {
            let mut queue = self.queue.lock();
            if queue.bytes.len() < WRITE_BYTES && !queue.is_closed {
                self.has_work.wait_for(&mut queue, WRITE_INTERVAL);
            }
            bytes.clear();
            mem::swap(&mut bytes, &mut queue.bytes);
            let (frames, is_closed) = (mem::take(&mut queue.frames), queue.is_closed);
            drop(queue);
            let place = self.service.load().dnstap.as_ref().map(|it| it.sink.clone());
            let is_written = writer.write(place, &bytes, &self.problem);
            counters.add(if is_written { Event::DnstapFrame } else { Event::DnstapDrop }, frames);
            if is_closed {
                return writer.open.into_iter().for_each(|(_, sink)| sink.close());
            }
        }
    }
}

impl Writer {
    /// Tells whether the sink has taken the bytes.
    fn write(
        &mut self,
        place: Option<DnstapSink>,
        bytes: &[u8],
        problem: &Mutex<Option<String>>,
    ) -> bool {
        if let Some((_, old)) =
            self.open.take_if(|(at, sink)| Some(&*at) != place.as_ref() || sink.has_gone())
        {
            old.close();
        }
        let Some(place) = place else {
            *problem.lock() = None;
            return false;
        };
        let failure = self.failed.as_ref().filter(|it| it.0 == place).map(|it| it.1);
        if failure.is_some_and(|time| time.elapsed() < RECONNECT_PAUSE) {
            return false;
        }
        let result = self.write_to(&place, bytes);
        let reason = result
            .as_ref()
            .err()
            .map(|error| format!("dnstap frames are dropped until {place} takes them: {error}"));
        match (&reason, failure) {
            (None, Some(_)) => tracing::info!("dnstap reaches {place} again"),
            (Some(reason), None) => tracing::warn!("{reason}"),
            _ => {}
        }
        *problem.lock() = reason;
        self.failed = result.is_err().then(|| (place, Instant::now()));
        result.is_ok()
    }

    fn write_to(&mut self, place: &DnstapSink, bytes: &[u8]) -> io::Result<()> {
        let mut sink = self.open.take().map_or_else(|| Sink::open(place), |it| Ok(it.1))?;
        sink.write(bytes)?;
        self.open = Some((place.clone(), sink));
        Ok(())
    }
}
