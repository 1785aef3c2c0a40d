//! The OPT record of a reply, and the size that the reply may have (RFC 6891).

use arrayvec::ArrayVec;
use wire::edns::{self, Edns, ExtendedError};
use wire::{Full, Name, Query, Rcode, Serial, Writer};

use crate::{Client, Cookie, Settings, Transport};

/// RFC 8467 §4.1.
const PADDING_BLOCK: usize = 468;
const OPTION_HEADER_LEN: usize = 4;

pub(crate) struct ReplyEdns<'a> {
    has_opt: bool,
    /// Whether the query has an option that we know, other than a cookie.
    pub(crate) has_rare_options: bool,
    udp_size: u16,
    /// The most bytes of the whole message, less those kept for a TSIG.
    limit: usize,
    tsig_len: usize,
    nsid: Option<&'a [u8]>,
    expire: Option<u32>,
    is_padded: bool,
    keepalive: Option<u16>,
    asks_version: bool,
    zone_version: Option<[u8; 6]>,
    report_channel: Option<&'a Name>,
    pub(crate) asks_expire: bool,
    pub(crate) cookie: Option<Cookie>,
    pub(crate) has_bad_option: bool,
    pub(crate) flags: u16,
    pub(crate) error: Option<ExtendedError>,
}

impl<'a> ReplyEdns<'a> {
    #[inline]
    pub(crate) fn new(
        settings: &'a Settings,
        query: &Query<'a>,
        client: &Client<'_>,
        buffer_len: usize,
    ) -> Self {
        let limit = match (client.transport, query.edns) {
            (Transport::Udp, Some(edns)) => {
                let ours = settings.edns_size.min(client.max_datagram);
                edns.udp_size.min(ours).max(edns::MIN_UDP_SIZE)
            }
            (Transport::Udp, None) => edns::MIN_UDP_SIZE,
            _ => u16::MAX,
        };
        let mut reply_edns = Self {
            has_opt: query.edns.is_some(),
            has_rare_options: false,
            udp_size: settings.edns_size,
            limit: usize::from(limit).saturating_sub(client.reserve).min(buffer_len),
            tsig_len: client.reserve,
            nsid: None,
            expire: None,
            is_padded: false,
            keepalive: None,
            asks_version: false,
            zone_version: None,
            report_channel: None,
            asks_expire: false,
            cookie: None,
            has_bad_option: false,
            flags: query.edns.map_or(0, |edns| edns.flags & Edns::DO),
            error: None,
        };
        // The options of another version may mean anything.
        if let Some(edns @ Edns { version: 0, .. }) = &query.edns {
            for option in edns.options() {
                reply_edns.take_option(option, settings, client);
            }
        }
        reply_edns
    }

    #[inline(never)]
    fn take_option(
        &mut self,
        (code, value): (u16, &[u8]),
        settings: &'a Settings,
        client: &Client<'_>,
    ) {
        match (code, &settings.cookies) {
            (edns::NSID, _) => self.nsid = settings.nsid.as_deref(),
            (edns::EXPIRE, _) => (self.asks_expire, self.expire) = (true, client.expire),
            (edns::PADDING, _) => self.is_padded = client.transport.is_encrypted(),
            // In a query these two are empty (RFC 7828 §3.2.1, RFC 9660 §3.2.1).
            (edns::TCP_KEEPALIVE, _) if client.transport.has_keepalive() => {
                self.has_bad_option |= !value.is_empty();
                self.keepalive = Some(settings.keepalive);
            }
            (edns::ZONE_VERSION, _) => {
                self.has_bad_option |= !value.is_empty() || self.asks_version;
                self.asks_version = true;
            }
            // Only the first cookie counts (RFC 7873 §5.2).
            (edns::COOKIE, Some(secrets)) if self.cookie.is_none() && !self.has_bad_option => {
                self.cookie = secrets.judge(value, client.address, client.now);
                self.has_bad_option = self.cookie.is_none();
                return;
            }
            _ => return,
        }
        self.has_rare_options = true;
    }

    /// Adds the options that tell of the zone which answers.
    pub(crate) fn add_zone(&mut self, apex: &Name, serial: Option<Serial>, settings: &'a Settings) {
        // The type 0 is the SOA's serial (RFC 9660 §4).
        self.zone_version = serial.filter(|_| self.asks_version).map(|serial| {
            let [a, b, c, d] = serial.0.to_be_bytes();
            [apex.labels().count() as u8, 0, a, b, c, d]
        });
        // A report on the agent's own zone could not be sent (RFC 9567 §8.1).
        self.report_channel = settings
            .report_channel
            .as_deref()
            .filter(|agent| self.has_opt && !agent.is_within(apex));
        self.has_rare_options |= self.report_channel.is_some();
    }

    /// The most bytes that the reply may have before its OPT.
    #[inline(always)]
    pub(crate) fn room(&self) -> usize {
        self.limit.saturating_sub(self.opt_len())
    }

    /// Writes the OPT. Options are left out if they do not fit beside the question.
    #[inline(always)]
    pub(crate) fn close(&self, rcode: Rcode, writer: &mut Writer<'_>) {
        if !self.has_opt {
            return;
        }
        writer.set_limit(self.limit);
        let written = match &self.cookie {
            _ if self.has_rare_options || self.error.is_some() => {
                self.write_all_options(rcode, writer)
            }
            Some(cookie) => {
                writer.opt(self.udp_size, rcode, self.flags, &[(edns::COOKIE, &cookie.option)])
            }
            None => writer.opt(self.udp_size, rcode, self.flags, &[]),
        };
        if written.is_err() {
            writer.set_limit(Writer::MAX_LEN);
            let _ = writer.opt(self.udp_size, rcode, self.flags, &[]);
        }
    }

    #[inline(never)]
    fn write_all_options(&self, rcode: Rcode, writer: &mut Writer<'_>) -> Result<(), Full> {
        let expire = self.expire.map(u32::to_be_bytes);
        let error = self.error.map(|error| error.0.to_be_bytes());
        let keepalive = self.keepalive.map(u16::to_be_bytes);
        let mut options = ArrayVec::<(u16, &[u8]), 8>::new();
        options.extend(self.nsid.map(|nsid| (edns::NSID, nsid)));
        options.extend(self.cookie.as_ref().map(|cookie| (edns::COOKIE, &cookie.option[..])));
        options.extend(expire.as_ref().map(|expire| (edns::EXPIRE, &expire[..])));
        options.extend(error.as_ref().map(|error| (edns::EXTENDED_ERROR, &error[..])));
        options.extend(keepalive.as_ref().map(|tenths| (edns::TCP_KEEPALIVE, &tenths[..])));
        options.extend(self.report_channel.map(|agent| (edns::REPORT_CHANNEL, agent.as_bytes())));
        options
            .extend(self.zone_version.as_ref().map(|version| (edns::ZONE_VERSION, &version[..])));
        if self.is_padded {
            let unpadded = writer.size() + self.opt_len();
            let len = (unpadded + self.tsig_len).next_multiple_of(PADDING_BLOCK) - self.tsig_len;
            options.push((
                edns::PADDING,
                &[0; PADDING_BLOCK][..len.min(self.limit).saturating_sub(unpadded)],
            ));
        }
        writer.opt(self.udp_size, rcode, self.flags, &options)
    }

    #[inline(always)]
    fn opt_len(&self) -> usize {
        let option = |len: Option<usize>| len.map_or(0, |len| OPTION_HEADER_LEN + len);
        let mut len = edns::OPT_LEN * usize::from(self.has_opt)
            + option(self.cookie.as_ref().map(|cookie| cookie.option.len()))
            + option(self.error.filter(|_| self.has_opt).map(|error| size_of_val(&error)));
        if self.has_rare_options {
            len += option(self.nsid.map(<[u8]>::len))
                + option(self.expire.map(|expire| size_of_val(&expire)))
                + option(self.keepalive.map(|tenths| size_of_val(&tenths)))
                + option(self.report_channel.map(|agent| agent.as_bytes().len()))
                + option(self.zone_version.map(|version| version.len()))
                + option(self.is_padded.then_some(0));
        }
        len
    }
}
