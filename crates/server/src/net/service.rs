//! The part of the config that answering needs, ready for use and replaced as a whole.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use answer::rrl::Limiter;
use answer::{CookieSecrets, Settings};
use rustix::process::{Resource, getrlimit};
use rustix::rand::{GetRandomFlags, getrandom};
use tokio_rustls::TlsAcceptor;

use super::tls;
use crate::config::Config;

/// Descriptors kept from clients, for zone files, transfers and the control socket.
const RESERVED_DESCRIPTORS: u64 = 1024;

#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) settings: Settings,
    pub(super) limiter: Option<Arc<Limiter>>,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) idle_timeout: Duration,
    pub(super) max_connections: usize,
}

impl Service {
    /// The old secrets are kept unless the config has some, and the old limiter if it still fits.
    pub(crate) fn new(
        config: &Config,
        old_secrets: Option<&CookieSecrets>,
        old_limiter: Option<Arc<Limiter>>,
    ) -> anyhow::Result<Self> {
        let server = &config.server;
        let cookies = match config.cookie_secrets.as_ref().or(old_secrets) {
            Some(secrets) => secrets.clone(),
            None => CookieSecrets { active: random_secret()?, accepted: Vec::new() },
        };
        let host_name =
            || Some(fs::read_to_string("/proc/sys/kernel/hostname").ok()?.trim().into());
        let identity = server.identity.clone().or_else(host_name);
        let version = concat!("zonecast ", env!("CARGO_PKG_VERSION"));
        let settings = Settings {
            edns_size: server.edns_size,
            nsid: server.nsid.clone().filter(|nsid| !nsid.is_empty()),
            identity: identity.filter(|identity| !identity.is_empty()),
            version: (!server.hide_version).then(|| version.into()),
            cookies: server.cookies.then_some(cookies),
        };
        let limiter = config.rrl.as_ref().map(|rrl| {
            (old_limiter.filter(|old| *old.limits() == rrl.limits()))
                .unwrap_or_else(|| Arc::new(Limiter::new(rrl.limits())))
        });
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let for_clients = descriptors - RESERVED_DESCRIPTORS.min(descriptors / 2);
        Ok(Self {
            settings,
            limiter,
            tls: config.tls.as_ref().map(tls::acceptor).transpose()?,
            idle_timeout: server.tcp_idle_timeout,
            max_connections: for_clients.min(server.max_tcp_connections as u64) as usize,
        })
    }

    pub(crate) fn renewed(&self, config: &Config) -> anyhow::Result<Self> {
        Self::new(config, self.settings.cookies.as_ref(), self.limiter.clone())
    }

    /// The same with a new cookie secret. Cookies made with the last one are still accepted.
    pub(crate) fn with_new_secret(&self) -> anyhow::Result<Self> {
        let mut service = self.clone();
        if let Some(secrets) = &mut service.settings.cookies {
            *secrets = CookieSecrets { active: random_secret()?, accepted: vec![secrets.active] };
        }
        Ok(service)
    }
}

fn random_secret() -> rustix::io::Result<[u8; 16]> {
    let mut secret = [0; 16];
    getrandom(&mut secret, GetRandomFlags::empty())?;
    Ok(secret)
}
