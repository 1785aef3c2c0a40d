//! The messages between the two processes: one JSON object a packet, some with a descriptor.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use wire::ZoneName;

use crate::admin::StartupSettings;

/// An offer with a thousand listen addresses fits.
const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// The other process reads as fast as we write, unless it hangs.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
#[serde(tag = "message", rename_all = "snake_case")]
pub(super) enum Message {
    Hello,
    /// The cookie secrets are those in use, the active one first.
    Offer {
        #[serde(rename = "fixed")]
        settings: Box<StartupSettings>,
        cookie_secrets: Vec<[u8; 16]>,
    },
    Socket {
        role: Role,
    },
    /// One of the descriptors of the next `XdpInterface`, in their order.
    XdpDescriptor,
    XdpInterface {
        name: String,
        index: u32,
        is_native: bool,
    },
    Offered,
    Prepared,
    Go,
    Serving {
        needs_restart: Vec<String>,
    },
    Failed {
        why: String,
    },
    /// A TCP connection, between two of its queries.
    Connection,
    /// A secondary zone whose refresh was due or under way.
    Refresh {
        zone: ZoneName,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    Udp { worker: usize },
    Tcp,
    Tls,
    Metrics,
    Control,
    Api,
    Quic,
}

/// Every call blocks.
#[derive(Clone)]
pub(super) struct Channel(Arc<Socket>);

impl Channel {
    /// Our end, and the other process's.
    pub(super) fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
        Ok((Self::new(ours.into())?, theirs.into()))
    }

    pub(super) fn new(end: OwnedFd) -> io::Result<Self> {
        let socket = Socket::from(end);
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        Ok(Self(Arc::new(socket)))
    }

    pub(super) fn send(&self, message: &Message, with: Option<BorrowedFd>) -> io::Result<()> {
        let bytes = serde_json::to_vec(message)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if with.is_some() {
            control.push(SendAncillaryMessage::ScmRights(with.as_slice()));
        }
        let parts = [IoSlice::new(&bytes)];
        retry_on_intr(|| sendmsg(&*self.0, &parts, &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// Fails with `UnexpectedEof` once the other process has gone.
    pub(super) fn receive(&self) -> io::Result<(Message, Option<OwnedFd>)> {
        let mut bytes = vec![0; MAX_MESSAGE_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let parts = &mut [IoSliceMut::new(&mut bytes)];
            recvmsg(&*self.0, parts, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        Ok((serde_json::from_slice(&bytes[..received.bytes])?, descriptor))
    }
}
