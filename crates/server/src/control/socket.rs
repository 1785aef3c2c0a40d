//! The listening socket and its file.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use socket2::{Domain, SockAddr, Type};
use tokio::sync::watch;
use zone_manager::Builds;

use super::connection::{self, Ready};
use crate::admin::AdminService;

/// How long to wait when there is no descriptor for a new connection.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A bound control socket, whose file goes when it is dropped.
pub(crate) struct Socket {
    listener: UnixListener,
    path: PathBuf,
    /// False while the file is another process's, in an upgrade.
    is_owned: AtomicBool,
    /// Absent until the zones are loaded.
    ready: watch::Sender<Option<Ready>>,
}

impl Socket {
    pub(crate) fn bind(path: &Path) -> anyhow::Result<Self> {
        let listener = remove_stale(path).and_then(|()| Ok(listen(path)?)).with_context(|| {
            format!("cannot open the control socket {} (`control-socket`)", path.display())
        })?;
        Ok(Self { listener, path: path.into(), is_owned: true.into(), ready: Default::default() })
    }

    /// Takes a socket that another process has bound.
    pub(crate) fn adopt(socket: OwnedFd, path: &Path) -> Self {
        Self {
            listener: socket.into(),
            path: path.into(),
            is_owned: false.into(),
            ready: Default::default(),
        }
    }

    pub(crate) fn set_owned(&self, is_owned: bool) {
        self.is_owned.store(is_owned, Ordering::Relaxed);
    }

    /// Lets the requests go on that have waited for the zones.
    pub(crate) fn set_ready(&self, daemon: Arc<AdminService>) {
        self.ready.send_replace(Some(Ready::new(daemon)));
    }

    /// Accepts clients until the future is dropped.
    pub(crate) async fn serve(self: Arc<Self>, builds: Builds) {
        let listener = match self.listener.try_clone().and_then(tokio::net::UnixListener::from_std)
        {
            Ok(listener) => listener,
            Err(error) => return tracing::error!("the control socket failed: {error}"),
        };
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    tokio::spawn(connection::serve(stream, self.ready.subscribe(), builds.clone()));
                }
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if *self.is_owned.get_mut() {
            // If the file stays, the next daemon clears it.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Removes the socket that a killed daemon left, and nothing else.
fn remove_stale(path: &Path) -> anyhow::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(()) };
    ensure!(metadata.file_type().is_socket(), "a file that is no socket is in its place");
    match UnixStream::connect(path) {
        Ok(_) => anyhow::bail!("another zonecast is running there"),
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            Ok(fs::remove_file(path)?)
        }
        Err(error) => Err(error.into()),
    }
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    }
    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    // Nobody can connect before `listen`, so the mode that the umask gave never counts.
    fs::set_permissions(path, Permissions::from_mode(0o660))?;
    socket.listen(1024)?;
    socket.set_nonblocking(true)?;
    Ok(socket.into())
}
