//! A Frame Streams writer, to a collector's socket or to a file.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use config::DnstapSink;
use socket2::{Domain, SockAddr, Socket, Type};

const CONTENT_TYPE: &[u8] = b"protobuf:dnstap.Dnstap";
const CONTENT_TYPE_FIELD: u32 = 1;
const MAX_CONTROL_LEN: usize = 512;
/// A collector that takes nothing for so long gets a new connection.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Control {
    Accept = 1,
    Start = 2,
    Stop = 3,
    Ready = 4,
}

pub(super) enum Sink {
    Socket(Socket),
    File(File, PathBuf),
}

impl Sink {
    pub(super) fn open(place: &DnstapSink) -> io::Result<Self> {
        let mut sink = match place {
            DnstapSink::File(path) => Self::File(create(path)?, path.clone()),
            DnstapSink::Tcp(address) => {
                Self::greet(TcpStream::connect_timeout(address, TIMEOUT)?.into(), None)?
            }
            DnstapSink::Unix(path) => {
                Self::greet(Socket::new(Domain::UNIX, Type::STREAM, None)?, Some(path))?
            }
        };
        sink.write(&control_frame(Control::Start)).map(|()| sink)
    }

    fn greet(mut socket: Socket, path: Option<&Path>) -> io::Result<Self> {
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        path.into_iter().try_for_each(|path| socket.connect(&SockAddr::unix(path)?))?;
        socket.write_all(&control_frame(Control::Ready))?;
        let mut head = [[0; 4]; 3];
        socket.read_exact(head.as_flattened_mut())?;
        let [escape, len, kind] = head.map(|word| u32::from_be_bytes(word) as usize);
        if escape != 0 || kind != Control::Accept as usize || !(4..=MAX_CONTROL_LEN).contains(&len)
        {
            return Err(io::Error::other("the collector does not speak Frame Streams"));
        }
        socket.read_exact(&mut [0; MAX_CONTROL_LEN][..len - 4])?;
        Ok(Self::Socket(socket))
    }

    pub(super) fn write(&mut self, frames: &[u8]) -> io::Result<()> {
        match self {
            Self::Socket(socket) => socket.write_all(frames),
            Self::File(file, _) => file.write_all(frames),
        }
    }

    /// Whether the collector has hung up, or the file has been rotated. Another process's file at
    /// the path, as in an upgrade, is left to that process.
    pub(super) fn has_gone(&self) -> bool {
        match self {
            Self::Socket(socket) => {
                let flags = rustix::net::RecvFlags::DONTWAIT;
                !matches!(rustix::net::recv(socket, &mut [0], flags), Err(rustix::io::Errno::AGAIN))
            }
            Self::File(_, path) => match fs::metadata(path) {
                Ok(found) => found.is_file() && found.size() == 0,
                Err(error) => error.kind() == ErrorKind::NotFound,
            },
        }
    }

    pub(super) fn close(mut self) {
        let is_emptied = matches!(&self, Self::File(file, _) if file.metadata().is_ok_and(|it| it.is_file() && it.size() == 0));
        if !is_emptied {
            _ = self.write(&control_frame(Control::Stop));
        }
    }
}

/// Readers stop at the end of a file's first stream, so an earlier one moves aside.
fn create(path: &Path) -> io::Result<File> {
    let found = fs::metadata(path).ok();
    if found.as_ref().is_some_and(|it| !it.is_file()) {
        return Err(io::Error::other(
            "this is no regular file; a collector needs `unix:` or `tcp:`",
        ));
    }
    if found.is_some_and(|it| it.size() > 0) {
        let mut start = [0; 8];
        let is_ours = File::open(path)?.read_exact(&mut start).is_ok()
            && start == control_frame(Control::Start)[..8];
        if !is_ours {
            return Err(io::Error::other(
                "the file holds something else than dnstap; give another path",
            ));
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        fs::rename(
            path,
            load::with_ending(path, &format!(".{}.{:06}", now.as_secs(), now.subsec_micros())),
        )?;
    }
    File::options().append(true).create(true).mode(0o640).open(path)
}

fn control_frame(kind: Control) -> Vec<u8> {
    let mut body = (kind as u32).to_be_bytes().to_vec();
    if kind != Control::Stop {
        body.extend(
            [CONTENT_TYPE_FIELD, CONTENT_TYPE.len() as u32].map(u32::to_be_bytes).as_flattened(),
        );
        body.extend(CONTENT_TYPE);
    }
    [&[0; 4], &(body.len() as u32).to_be_bytes(), &body[..]].concat()
}
