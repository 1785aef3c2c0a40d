//! The part of the config that answering needs, ready for use and replaced as a whole.

use std::fs;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use answer::rrl::Limiter;
use answer::{Cookie, CookieSecrets, PrefixSet, Settings};
use rustix::process::{Resource, getrlimit};
use rustix::rand::{GetRandomFlags, getrandom};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use wire::{Query, edns};

use crate::tls::{self, quic};
use config::{Config, Dnstap};

/// Descriptors kept from clients, for zone files, transfers and the control socket.
const RESERVED_DESCRIPTORS: u64 = 1024;

#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) settings: Settings,
    pub(crate) limiter: Option<Arc<Limiter>>,
    pub(crate) tls: Option<TlsAcceptor>,
    pub(crate) quic: Option<Arc<quinn::ServerConfig>>,
    /// Absent without `proxy-from`.
    pub(crate) proxies: Option<PrefixSet>,
    pub(crate) dnstap: Option<Dnstap>,
    /// Present if the API speaks HTTPS.
    pub(crate) api_tls: Option<TlsAcceptor>,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_connections: usize,
    /// A large outgoing transfer holds one of these `max_transfers_out` permits.
    pub(crate) transfer_slots: Arc<Semaphore>,
    max_transfers_out: usize,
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
            keepalive: (server.tcp_idle_timeout.as_millis() / 100).try_into().unwrap_or(u16::MAX),
            report_channel: server.report_channel.clone(),
            adds_addresses: !server.minimal_responses,
        };
        let limiter = config.rrl.as_ref().map(|rrl| {
            let limits = rrl.limits();
            (old_limiter.filter(|old| *old.limits() == limits))
                .unwrap_or_else(|| Arc::new(Limiter::new(limits)))
        });
        let api_tls =
            config.tls.as_ref().filter(|_| config.api.as_ref().is_some_and(|api| api.tls));
        let quic_tls = config.tls.as_ref().filter(|_| config.quic.is_some());
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let for_clients = descriptors - RESERVED_DESCRIPTORS.min(descriptors / 2);
        Ok(Self {
            settings,
            limiter,
            tls: config.tls.as_ref().map(tls::acceptor).transpose()?,
            quic: quic_tls
                .map(|it| quic::server_config(it, server.tcp_idle_timeout))
                .transpose()?,
            proxies: (!server.proxy_from.is_empty())
                .then(|| server.proxy_from.iter().copied().collect()),
            dnstap: config.dnstap.clone(),
            api_tls: api_tls.map(tls::https_acceptor).transpose()?,
            idle_timeout: server.tcp_idle_timeout,
            max_connections: for_clients.min(server.max_tcp_connections as u64) as usize,
            transfer_slots: Arc::new(Semaphore::new(server.max_transfers_out)),
            max_transfers_out: server.max_transfers_out,
        })
    }

    pub(crate) fn renewed(&self, config: &Config) -> anyhow::Result<Self> {
        let mut new = Self::new(config, self.settings.cookies.as_ref(), self.limiter.clone())?;
        if new.max_transfers_out == self.max_transfers_out {
            new.transfer_slots = self.transfer_slots.clone();
        }
        Ok(new)
    }

    pub(crate) fn is_proxy(&self, peer: IpAddr) -> bool {
        self.proxies.as_ref().is_some_and(|proxies| proxies.contains(peer))
    }

    /// Nothing if there is no cookie to check, and `Some(None)` for a malformed one.
    pub(crate) fn judge_cookie(&self, query: &Query<'_>, client: IpAddr) -> Option<Option<Cookie>> {
        let option = query.edns.filter(|opt| opt.version == 0)?.option(edns::COOKIE)?;
        Some(self.settings.cookies.as_ref()?.judge(option, client, unix_now()))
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

/// Seconds of Unix time, as cookies and signatures count them.
pub(crate) fn unix_now() -> u32 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as u32)
}

fn random_secret() -> rustix::io::Result<[u8; 16]> {
    let mut secret = [0; 16];
    getrandom(&mut secret, GetRandomFlags::empty())?;
    Ok(secret)
}

#[cfg(test)]
mod tests {
    use answer::CookieStatus::{Invalid, Valid};

    use super::*;

    #[test]
    fn a_cookie_outlasts_one_new_secret_but_not_two() {
        let judge = |service: &Service, option: &[u8]| {
            let secrets = service.settings.cookies.as_ref().unwrap();
            secrets.judge(option, [127, 0, 0, 1].into(), 0).unwrap()
        };
        let config = Config::default();
        let first = Service::new(&config, None, None).unwrap();
        let second = first.with_new_secret().unwrap().renewed(&config).unwrap();
        let third = second.with_new_secret().unwrap();
        let old = judge(&first, b"12345678").option;
        let renewed = judge(&second, &old);
        assert_eq!(renewed.cookie_status, Valid);
        assert_eq!(judge(&third, &old).cookie_status, Invalid);
        assert_eq!(judge(&third, &renewed.option).cookie_status, Valid);
    }
}
