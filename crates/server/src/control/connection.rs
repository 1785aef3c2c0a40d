//! One client's requests and their replies.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use snapshot::ZoneVersion;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};
use zone_manager::Builds;

use super::verbs::{self, Reply};
use super::{Request, Verb, long_work};
use crate::admin::AdminService;

/// Room for an `addzones` of some millions of zones.
const MAX_REQUEST_LEN: u64 = 256 << 20;
/// Requests sent with `no_wait` that have not begun. A further client waits for room.
const MAX_QUEUED: usize = 10_000;
/// How much zone text one line of a dump carries.
const DUMP_PART_LEN: usize = 1 << 16;
/// How long a read-only request may keep its place after its client has gone.
const HANGUP_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// A daemon that has loaded its zones.
#[derive(Clone)]
pub(super) struct Ready {
    daemon: Arc<AdminService>,
    queue: mpsc::Sender<Verb>,
}

impl Ready {
    pub(super) fn new(daemon: Arc<AdminService>) -> Self {
        Self { queue: start_queue(daemon.clone()), daemon }
    }
}

/// Runs the requests that nobody waits for, in the order in which they came.
fn start_queue(daemon: Arc<AdminService>) -> mpsc::Sender<Verb> {
    let (queue, mut queued) = mpsc::channel(MAX_QUEUED);
    tokio::spawn(async move {
        while let Some(verb) = queued.recv().await {
            if let Err(error) = verbs::run(verb, &daemon).await {
                tracing::error!("a queued control request failed: {error:#}");
            }
        }
    });
    queue
}

pub(super) async fn serve(
    stream: UnixStream,
    mut ready: watch::Receiver<Option<Ready>>,
    builds: Builds,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut line = Vec::new();
        let len = (&mut stream).take(MAX_REQUEST_LEN).read_until(b'\n', &mut line).await?;
        if len == 0 {
            return Ok(());
        }
        if len as u64 == MAX_REQUEST_LEN {
            let error = format!("a request is at most {} MiB", MAX_REQUEST_LEN >> 20);
            return stream.write_all(&verbs::failure(&error)).await;
        }
        if line.trim_ascii().is_empty() {
            continue;
        }
        let request = Request::parse(&line);
        let verb = request.as_ref().ok().map(|request| &request.verb);
        let loaded = async { ready.wait_for(Option::is_some).await.ok()?.clone() };
        let loaded = tokio::select! {
            biased;
            loaded = loaded => loaded,
            reply = long_work::reply_while_loading(verb, &builds) => {
                stream.write_all(&reply).await?;
                continue;
            }
        };
        let Some(Ready { daemon, queue }) = loaded else { return Ok(()) };
        let reply = match request {
            Ok(Request { verb, .. }) if verb.is_read_only() => tokio::select! {
                biased;
                () = client_gone(stream.get_ref()) => return Ok(()),
                reply = verbs::run(verb, &daemon) => reply,
            },
            Ok(Request { verb, no_wait: true }) if !matches!(verb, Verb::Stop) => {
                queue.send(verb).await.map_err(io::Error::other)?;
                Ok(Reply::of(true, json!({ "queued": true })))
            }
            Ok(Request { verb, .. }) => verbs::run(verb, &daemon).await,
            Err(error) => Err(anyhow::anyhow!("the request is not understood: {error}")),
        };
        match reply {
            Err(error) => stream.write_all(&verbs::failure(&format!("{error:#}"))).await?,
            Ok(Reply::Line(line)) => stream.write_all(&line).await?,
            Ok(Reply::Dump(version)) => dump(version, stream.get_mut()).await?,
            Ok(Reply::Stop(line)) => return stop(stream.into_inner(), &line, &daemon).await,
        }
    }
}

/// Returns once the client can read no reply. One that has closed only its sending side still can.
async fn client_gone(stream: &UnixStream) {
    // An open socket is always ready for writing, so there is no event to wait for.
    while stream.ready(Interest::WRITABLE).await.is_ok_and(|ready| !ready.is_write_closed()) {
        tokio::time::sleep(HANGUP_CHECK_INTERVAL).await;
    }
}

async fn stop(mut stream: UnixStream, line: &[u8], daemon: &AdminService) -> io::Result<()> {
    let written = stream.write_all(line).await;
    // The connection closes with the process, which tells the client that its ports are free.
    std::mem::forget(stream.into_std());
    daemon.stop();
    written
}

/// Sends the zone's text as `{"text": …}` lines, in bounded memory, and then the usual reply.
async fn dump(version: ZoneVersion, stream: &mut UnixStream) -> io::Result<()> {
    let (sender, mut parts) = mpsc::channel(4);
    let printing =
        tokio::task::spawn_blocking(move || zonefile::write_zone(&version, DumpWriter(sender)));
    while let Some(part) = parts.recv().await {
        stream.write_all(&part).await?;
    }
    printing.await??;
    stream.write_all(&verbs::success()).await
}

struct DumpWriter(mpsc::Sender<Vec<u8>>);

impl Write for DumpWriter {
    /// Zone text is ASCII, so it can be cut anywhere.
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let text = &text[..text.len().min(DUMP_PART_LEN)];
        let line = verbs::line(&json!({ "text": String::from_utf8_lossy(text) }));
        self.0.blocking_send(line).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
