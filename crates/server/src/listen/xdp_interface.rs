//! The interfaces of `[xdp]`: attaching to them, following their links and addresses, and their status.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use config::{Xdp, XdpMode};
use diagnostic::Diagnostic;
use parking_lot::Mutex;
use serde::Serialize;
use xdp::{Mode, Network, NetworkChanges, Reach};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct XdpInterface {
    pub(crate) name: String,
    pub(crate) attached: xdp::Interface,
    pub(super) reach: ArcSwap<Reach>,
    /// Absent until the filter is first given addresses.
    state: Mutex<Option<State>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Up,
    Down,
    Unused,
    Failing,
    Gone,
}

#[derive(Serialize)]
pub(crate) struct XdpStatus {
    interface: String,
    mode: &'static str,
    zero_copy: bool,
    queues: usize,
    state: Option<State>,
}

impl XdpInterface {
    /// This is what needs the privileges.
    pub(super) fn attach_all(config: &Xdp) -> Result<Vec<Arc<Self>>, Diagnostic> {
        let mode = match config.mode {
            XdpMode::Auto => None,
            XdpMode::Native => Some(Mode::Native),
            XdpMode::Generic => Some(Mode::Generic),
        };
        let attach = |name: &String| {
            let attached = (Network::read().map_err(xdp::Error::reading_links))
                .and_then(|network| xdp::Interface::attach(&network, name, mode));
            let (attached, refusal) = attached.map_err(|error| explain(name, error))?;
            if let Some(refusal) = refusal {
                tracing::warn!(interface = name, "AF_XDP uses the slower generic mode: {refusal}");
            }
            Ok(Self::new(name.clone(), attached))
        };
        config.interfaces.iter().map(attach).collect()
    }

    pub(crate) fn new(name: String, attached: xdp::Interface) -> Arc<Self> {
        Arc::new(Self { name, attached, reach: ArcSwap::default(), state: Mutex::default() })
    }

    pub(crate) fn status(&self) -> XdpStatus {
        XdpStatus {
            interface: self.name.clone(),
            mode: if self.attached.mode == Mode::Native { "native" } else { "generic" },
            zero_copy: self.attached.is_zero_copy(),
            queues: self.attached.queues.len(),
            state: *self.state.lock(),
        }
    }

    /// The sockets answer in each of these cases, but more slowly than the operator counts on.
    pub(crate) fn warning(&self) -> Option<String> {
        let cause = match (*self.state.lock())? {
            State::Up | State::Down => return None,
            State::Unused => {
                "`listen` covers no address that can be reached there, an MTU is under 576, or the interface \
                 is under a VRF, a switch, a bridge that filters VLANs, or nested VLANs"
            }
            State::Failing => "its filter cannot follow the machine's addresses; see the log",
            State::Gone => "the interface was removed; restart once it is back",
        };
        Some(format!("AF_XDP is not in use on {}: {cause}", self.name))
    }

    /// Without a reading of the network, all is left to the kernel.
    fn follow(&self, network: Option<&Network>, listen: &[SocketAddr]) -> Result<(), Diagnostic> {
        let reach = network.map(|network| self.attached.reach(network, listen));
        let state = match &reach {
            None => State::Failing,
            Some(None) => State::Gone,
            Some(Some(reach)) if !reach.is_running => State::Down,
            Some(Some(reach)) if reach.is_empty() => State::Unused,
            Some(Some(_)) => State::Up,
        };
        let reach = Arc::new(reach.flatten().unwrap_or_default());
        self.reach.store(reach.clone());
        let followed = self.attached.follow(&reach).map_err(|error| explain(&self.name, error));
        self.enter(if followed.is_ok() { state } else { State::Failing });
        followed
    }

    fn enter(&self, state: State) {
        if self.state.lock().replace(state) == Some(state) {
            return;
        }
        let XdpStatus { interface, mode, zero_copy, queues, .. } = self.status();
        match (self.warning(), state) {
            (Some(warning), _) => tracing::warn!("{warning}"),
            (None, State::Down) => {
                tracing::warn!(%interface, "AF_XDP waits for the link to come up")
            }
            _ => tracing::info!(%interface, %mode, zero_copy, queues, "answering through AF_XDP"),
        }
    }
}

/// Lets the filters take the addresses of `listen`, and gives the worker that keeps them current.
pub(super) fn start_following(
    interfaces: Vec<Arc<XdpInterface>>,
    listen: Vec<SocketAddr>,
) -> Result<impl Fn(&AtomicBool), Diagnostic> {
    let unreadable = |error| {
        let xdp::Error { problem, advice } = xdp::Error::reading_links(error);
        Diagnostic::error(problem, advice)
    };
    let changes = NetworkChanges::subscribe().map_err(unreadable)?;
    let follow = move |network: Result<Network, Diagnostic>| {
        let results = interfaces.iter().map(|it| it.follow(network.as_ref().ok(), &listen));
        let followed = results.fold(Ok(()), Result::and);
        network.and(followed)
    };
    // In an upgrade the filters are still the old process's too, so a failure must not empty them.
    follow(Ok(Network::read().map_err(unreadable)?))?;
    Ok(move |is_stopping: &AtomicBool| {
        let mut is_failing = false;
        loop {
            changes.wait(is_failing.then_some(RETRY_PAUSE));
            if is_stopping.load(Relaxed) {
                return;
            }
            let error = follow(Network::read().map_err(unreadable)).err();
            if let Some(error) = error.as_ref().filter(|_| !is_failing) {
                tracing::error!("{}", error.one_line());
            }
            is_failing = error.is_some();
        }
    })
}

pub(crate) fn explain(interface: &str, error: xdp::Error) -> Diagnostic {
    Diagnostic::error(format!("cannot use AF_XDP on {interface}: {error}"), error.advice)
}
