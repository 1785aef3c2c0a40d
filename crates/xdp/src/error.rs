//! Why AF_XDP cannot be used, in words that name what is lacking.

use std::io;

use rustix::io::Errno;
use sys::xsk::MEMORY_LEN;

#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct Error {
    pub problem: String,
    pub advice: String,
}

/// What was being done when a system call failed.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    ReadLinks,
    LoadFilter,
    AttachNative,
    AttachGeneric,
    OpenSocket,
    Bind(u32),
    Adopt,
    SetAddresses,
}

impl Error {
    pub(crate) fn new(problem: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { problem: problem.into(), advice: advice.into() }
    }

    /// For the error of [`Network::read`](crate::Network::read).
    pub fn reading_links(error: io::Error) -> Self {
        Step::ReadLinks.explain(error)
    }
}

impl Step {
    pub(crate) fn explain(self, error: io::Error) -> Error {
        let what = match self {
            Self::ReadLinks => "cannot read the machine's links and addresses",
            Self::LoadFilter => "cannot load the XDP filter",
            Self::AttachNative => "cannot attach the filter in native mode",
            Self::AttachGeneric => "cannot attach the filter in generic mode",
            Self::OpenSocket => "cannot open an AF_XDP socket",
            Self::Bind(queue) => &format!("cannot bind an AF_XDP socket to queue {queue}"),
            Self::Adopt => "cannot take over an AF_XDP socket",
            Self::SetAddresses => "cannot give the filter our addresses",
        };
        let advice = match (self, Errno::from_io_error(&error)) {
            (Self::ReadLinks, _) => "under systemd, RestrictAddressFamilies must allow AF_NETLINK",
            (Self::LoadFilter, Some(Errno::PERM)) => {
                "this takes CAP_BPF outside any user namespace, and no seccomp filter may forbid bpf(2)"
            }
            (Self::LoadFilter, _) => {
                "it takes Linux 5.19 with CONFIG_BPF_SYSCALL and CONFIG_XDP_SOCKETS"
            }
            (Self::AttachNative | Self::AttachGeneric, Some(Errno::BUSY | Errno::EXIST)) => {
                "the interface has another XDP program, which `ip link` shows; stop its owner"
            }
            (Self::AttachNative, Some(Errno::OPNOTSUPP)) => {
                "the driver has no native XDP, or not with these settings; use `mode = \"generic\"`"
            }
            (Self::AttachNative, _) => {
                "the driver refuses its MTU, offloads or number of queues; change those, or use \
                 `mode = \"generic\"`"
            }
            (Self::AttachGeneric, _) => "it takes Linux 5.19",
            (Self::OpenSocket, Some(Errno::AFNOSUPPORT)) => {
                "the kernel lacks CONFIG_XDP_SOCKETS, or systemd's RestrictAddressFamilies lacks AF_XDP"
            }
            (Self::OpenSocket, Some(Errno::NOBUFS | Errno::NOMEM)) => &format!(
                "each queue locks {} MiB; raise `ulimit -l` or LimitMEMLOCK, or grant CAP_IPC_LOCK",
                MEMORY_LEN >> 20
            ),
            (Self::Bind(_), Some(Errno::BUSY)) => {
                "another program has an AF_XDP socket there; stop it"
            }
            (Self::OpenSocket | Self::Bind(_), _) => "",
            (Self::Adopt, _) => "an upgrade with `[xdp]` takes Linux 6.4; restart instead",
            (Self::SetAddresses, Some(Errno::TOOBIG)) => "name fewer addresses in `listen`",
            (Self::SetAddresses, _) => {
                "without privileges that takes Linux 5.19, or kernel.unprivileged_bpf_disabled = 0"
            }
        };
        Error::new(format!("{what}: {error}"), advice)
    }
}
